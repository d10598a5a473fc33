#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Regex.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/diagnosis.hpp"
#include "runtime/compiler/staged_tree.hpp"
#include "runtime/compiler/unit.hpp"
#include "runtime/source/builtin_headers.hpp"

namespace cukiln::compiler {
namespace {

using source::Place;
using source::Spot;

/// nvcc declares these before it reads a source. NVRTC gets each only once the source turns out to need it,
/// since the last takes a second, and a source written for NVRTC may declare the same names itself.
struct ImplicitHeader {
  const char* name;
  /// Matches the errors that it mends.
  const char* errors;
};

constexpr ImplicitHeader implicit_headers[] = {
    {"math.h", R"re(identifier "(INFINITY|NAN|HUGE_VALF?|M_[A-Z0-9_]+)" is undefined)re"},
    {"stdint.h", R"re(identifier "u?int([0-9]+|ptr)_t" is undefined)re"},
    {"sys/types.h", R"re(identifier "(u(short|int|long)|ssize_t)" is undefined)re"},
    {"stddef.h", R"re(identifier "offsetof" is undefined)re"},
    {"limits.h", R"re(identifier "(U?(CHAR|SHRT|INT|LONG|LLONG)_M(AX|IN)|CHAR_BIT)" is undefined)re"},
    {"cukiln/dependent_launch.h",
     R"re(identifier "cuda(GridDependency|TriggerProgrammatic)[A-Za-z]+" is undefined)re"},
    {"cukiln/implicit_std.h", R"re(namespace "std" has no member)re"},
};

constexpr const char* report_option = "-Xptxas=-v";

class NvrtcUnit {
 public:
  NvrtcUnit(JobRunner& runner, const NvrtcInstall& nvrtc, const Request& request, source::View& view,
            bool want_ptx)
      : runner_(runner), nvrtc_(nvrtc), request_(request), view_(view), want_ptx_(want_ptx) {}

  UnitResult run(const std::string& root) {
    root_ = root;
    JobResult result = attempt();
    if (result.status == JobResult::Status::unserved) {
      staged_.emplace(view_);
      staged_->fill();
      root_ = staged_->folder() + "/" + StagedTree::root;
      result = attempt();
    }
    while (result.status == JobResult::Status::failed && !shows_host_code(result.log) &&
           add_implicit_headers(result.log))
      result = attempt();
    if (result.status == JobResult::Status::failed && result.log.find("ptxas info") != std::string::npos) {
      // With its report switched on, ptxas's errors are lost.
      with_report_ = false;
      if (JobResult plain = attempt(); plain.status == JobResult::Status::failed) result = std::move(plain);
    }
    if (!staged_) return {std::move(result), root_};
    staged_->note_all_reachable();
    const bool vouched = staged_->can_vouch() && result.product.find(staged_->folder()) == std::string::npos;
    return {std::move(result), root_, vouched};
  }

 private:
  std::string path_of(const Spot& spot) const {
    return spot.place == Place::absolute ? spot.name : root_ + "/" + source::path_of(spot);
  }

  bool add_implicit_headers(const std::string& log) {
    const std::size_t before = implicit_.size();
    for (const auto& [name, errors] : implicit_headers) {
      if (!llvm::is_contained(implicit_, name) && llvm::Regex(errors).match(log)) implicit_.push_back(name);
    }
    return implicit_.size() != before;
  }

  Job make_job() {
    const Template::Data& data = view_.data();
    Job job{.kind = Job::Kind::compile,
            .label = request_.name(),
            .name = path_of({Place::source, 0, data.tree.source_name()}),
            .inputs = {data.tree.source().text->bytes},
            .options = request_.standard_options(),
            .instantiations = request_.instantiations(),
            .served = !staged_,
            .want_ptx = want_ptx_};
    job.options.push_back("--gpu-architecture=" + request_.target.name());
    if (!request_.has_option("--device-int128", "-device-int128"))
      job.options.emplace_back("--device-int128");
    if (with_report_) job.options.emplace_back(report_option);
    if (staged_) {
      for (const std::string& folder : staged_->include_folders())
        job.options.push_back("-I" + staged_->folder() + "/" + folder);
    } else {
      for (const Spot& folder : view_.search_path())
        job.options.push_back("-I" + root_ + "/" + source::folder_name(folder.place, folder.position));
    }

    std::vector<Spot> first{{Place::builtin, 0, "cukiln/anchor.h"}};
    for (const char* name : implicit_) first.push_back({Place::builtin, 0, name});
    llvm::append_range(first, pre_includes(request_, view_));
    for (const Spot& spot : first) {
      view_.look(spot);
      job.options.push_back("--pre-include=" + path_of(spot));
    }
    llvm::append_range(job.options, request_.user_options());
    return job;
  }

  ServedFile serve(const std::string& path) {
    std::optional<Spot> spot;
    if (path.starts_with(root_ + "/")) {
      spot = source::spot_of(std::string_view(path).substr(root_.size() + 1));
    } else if (path.starts_with('/') && !(root_ + "/").starts_with(path + "/") &&
               !llvm::sys::fs::is_directory(path)) {
      // No folder, since NVRTC asks about the current one, which must not enter an entry.
      spot = {Place::absolute, 0, path};
    }
    const source::File* file = spot && !spot->name.empty() ? view_.look(*spot) : nullptr;
    if (file == nullptr) return {};
    return {numbers_.emplace(file->identity, numbers_.size() + 1).first->second, file->text->bytes};
  }

  JobResult attempt() {
    std::exception_ptr fault;
    JobResult result = runner_.run(nvrtc_, make_job(), [&](const std::string& path) {
      try {
        return serve(path);
      } catch (...) {
        if (!fault) fault = std::current_exception();
        return ServedFile{};
      }
    });
    if (fault) std::rethrow_exception(fault);
    return result;
  }

  JobRunner& runner_;
  const NvrtcInstall& nvrtc_;
  const Request& request_;
  source::View& view_;
  const bool want_ptx_;
  std::string root_;
  std::optional<StagedTree> staged_;
  std::vector<const char*> implicit_;
  bool with_report_ = true;
  std::map<std::string, std::uint64_t> numbers_;
};

}  // namespace

std::vector<Spot> pre_includes(const Request& request, source::View& view) {
  std::vector<Spot> spots;
  if (request.needs_device_types()) spots.push_back({Place::builtin, 0, source::types_header});
  for (const std::string& name : view.data().flags.pre_includes) {
    const std::optional<Spot> spot = view.search(Spot{Place::source}, name);
    if (!spot) {
      detail::fail(ErrorCode::compile_failed, "cannot compile ", request.label(), ": --pre-include names \"",
                   name, "\"; ", where_it_searched(view));
    }
    spots.push_back(*spot);
  }
  return spots;
}

UnitResult compile_with_nvrtc(JobRunner& runner, const NvrtcInstall& nvrtc, const Request& request,
                              source::View& view, const std::string& root, bool want_ptx) {
  return NvrtcUnit(runner, nvrtc, request, view, want_ptx).run(root);
}

}  // namespace cukiln::compiler
