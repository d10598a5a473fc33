#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/diagnosis.hpp"
#include "runtime/compiler/elf.hpp"
#include "runtime/compiler/staged_tree.hpp"
#include "runtime/compiler/unit.hpp"
#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

std::string pointer_name(std::size_t index) { return detail::concat("cukiln_kernel_", index); }

/// Includes the source, and takes the address of each kernel, which instantiates it and reveals its symbol.
std::string wrapper_text(const Request& request, source::View& view) {
  std::vector<source::Spot> included = pre_includes(request, view);
  included.push_back({source::Place::source, 0, view.data().tree.source_name()});
  std::string text;
  for (const source::Spot& spot : included) {
    detail::require(spot.name.find_first_of("\"\n\r") == std::string::npos,
                    "nvcc cannot include a file named '", spot.name, "'");
    const std::string root = spot.place == source::Place::absolute ? "" : StagedTree::root + std::string("/");
    text += detail::concat("#include \"", root, source::path_of(spot), "\"\n");
  }
  text += detail::concat("#line 1 \"", instantiation_place, "\"\nextern \"C\" {\n");
  const std::vector<std::string> kernels = request.instantiations();
  for (std::size_t at = 0; at < kernels.size(); ++at)
    text += detail::concat("__device__ void* ", pointer_name(at), " = (void*)(", kernels[at], ");\n");
  return text + "}\n";
}

/// nvcc passes its own -D through a shell and splits it at commas, so macros go in a file.
std::string take_macros(std::vector<std::string>& options) {
  std::string text;
  std::erase_if(options, [&](const std::string& option) {
    if (const std::optional<std::string> name = source::undefined_by(option)) {
      text += "#undef " + *name + "\n";
    } else if (option.starts_with("-D")) {
      const auto [head, value] = llvm::StringRef(option).drop_front(2).split('\n').first.split('=');
      text += detail::concat("#undef ", head.split('(').first.str(), "\n#define ", head.str(), " ",
                             option.find('=') == std::string::npos ? "1" : value.str(), "\n\n");
    } else {
      return false;
    }
    return true;
  });
  return text;
}

/// The files after the colon of a rule in Make's syntax, one to a line.
std::vector<std::string> prerequisites(llvm::StringRef rule) {
  std::vector<std::string> paths;
  for (llvm::StringRef line : llvm::split(rule.split(" : ").second, '\n')) {
    line = line.trim(" \t\\");
    if (line.empty()) continue;
    std::string& path = paths.emplace_back();
    for (std::size_t at = 0; at < line.size(); ++at) {
      if (line.substr(at, 2) != "\\ ") path += line[at];
    }
  }
  return paths;
}

}  // namespace

UnitResult compile_with_nvcc(JobRunner& runner, const Tool& nvcc, const Request& request,
                             source::View& view) {
  detail::require(!view.data().flags.link_time_optimised, view.data().name,
                  " asks for nvcc and -dlto; link-time optimisation needs NVRTC");
  StagedTree staged(view);
  staged.fill();
  const auto file = [&](const char* name) { return join_path(staged.folder(), name); };
  std::vector<std::string> user_options = request.user_options();
  write_bytes(file("macros.h"), take_macros(user_options));
  write_bytes(file("unit.cu"), wrapper_text(request, view));

  const std::string target = request.target.name();
  Job job{.kind = Job::Kind::command,
          .label = request.name(),
          .name = staged.folder(),
          .options = {nvcc.path, "unit.cu", "--cubin", "-o", "unit.cubin", "--keep", "-MD", "-MF", "unit.d",
                      "-Xptxas=-v", "-Xcompiler=-imacros,macros.h",
                      "-gencode=arch=compute" + target.substr(2) + ",code=" + target}};
  // Otherwise the symbols of anonymous namespaces depend on the temporary folder and the process.
  job.options.insert(job.options.end(), {"-Xcicc", "--orig_src_path_name,/cukiln/unit.cu"});
  if (nvcc.version >= 12090) job.options.push_back("--frandom-seed=0x" + request.key.hex().substr(0, 7));
  llvm::append_range(job.options, request.standard_options());
  for (const std::string& folder : staged.include_folders()) job.options.push_back("-I" + folder);
  llvm::append_range(job.options, user_options);

  UnitResult result{runner.run({}, job), StagedTree::root, false};
  constexpr std::size_t max_bytes = std::size_t{1} << 30;
  result.version = nvcc.version;
  result.log += read_start(file("log"), max_bytes);
  if (result.status == JobResult::Status::no_library)
    detail::fail(ErrorCode::worker_failed, "cannot start ", nvcc.path, ": ", result.log);
  if (result.status != JobResult::Status::ok) {
    // Only so that messages can name the user's files.
    staged.note_all_reachable();
    return result;
  }
  result.product = read_bytes(file("unit.cubin"), max_bytes, "nvcc's output");
  result.ptx = read_start(file("unit.ptx"), max_bytes);
  for (std::size_t at = 0; at < request.instantiations().size(); ++at)
    result.symbols.push_back(symbol_pointed_at(result.product, pointer_name(at)));
  for (const std::string& path :
       prerequisites(read_bytes(file("unit.d"), max_bytes, "nvcc's list of headers")))
    staged.note_read(path);
  result.vouched = staged.can_vouch();
  return result;
}

}  // namespace cukiln::compiler
