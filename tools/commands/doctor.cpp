// Checks what cuKiln needs from this machine, and says what to do about each thing that it lacks.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

#include <cukiln/deploy.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/version.hpp>

#include "cache/bundle.hpp"
#include "cache/fleet.hpp"
#include "cache/folder.hpp"
#include "support/text.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using detail::concat;

std::string dotted_version(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

class Examination {
 public:
  void check_gpus() {
    const int version = driver_version();
    facts_["driver"] =
        version == 0 ? json::Value(nullptr) : json::Object{{"cuda_version", dotted_version(version)}};
    table_.add({"driver", version == 0 ? "none" : "supports CUDA " + dotted_version(version)});
    try {
      gpus_ = devices();
    } catch (const Error& error) {
      table_.add({"GPU", "none"});
      // A machine that only compiles needs none.
      add_problem(error.code() != ErrorCode::no_gpu, error.what(),
                  "Compiling and precompiling work without a GPU. To launch, install NVIDIA's driver; in a "
                  "container, pass --gpus");
    }
    json::Array listed;
    for (const DeviceInfo& gpu : gpus_) {
      table_.add({concat("GPU ", gpu.index), concat(gpu.name, ", ", gpu.target.name(), ", ", gpu.sm_count,
                                                    " SMs, ", format_size(gpu.memory_bytes))});
      listed.push_back(json::Object{{"index", gpu.index},
                                    {"name", json_text(gpu.name)},
                                    {"arch", gpu.target.name()},
                                    {"sm_count", gpu.sm_count},
                                    {"memory_bytes", static_cast<std::int64_t>(gpu.memory_bytes)}});
    }
    facts_["gpus"] = std::move(listed);
  }

  void check_compiler(Runtime& runtime) {
    facts_["nvrtc"] = nullptr;
    try {
      describe_compiler(runtime, runtime.compiler_info());
    } catch (const Error& error) {
      if (facts_.getObject("nvrtc") == nullptr) table_.add({"NVRTC", "none"});
      add_problem(runtime.options().bundles->empty(), error.what(),
                  "Until that is mended, only kernels in CUKILN_BUNDLES can be served");
    }
  }

  void check_cache(const RuntimeOptions& options) {
    std::string folder = *options.cache_dir;
    std::string fault = "there is no home folder for a cache";
    try {
      if (!folder.empty()) {
        folder = cache::Folder::create(cache::FileSystem::real(), folder).path();
        const std::error_code error = llvm::sys::fs::access(folder, llvm::sys::fs::AccessMode::Write);
        fault = error ? concat("cannot write to ", folder, ": ", error.message()) : "";
      }
    } catch (const Error& error) {
      fault = error.what();
    }
    const std::uint64_t limit = *options.cache_max_bytes;
    table_.add({"cache", folder.empty() ? "none"
                                        : concat(folder, limit == 0 ? ", no size limit"
                                                                    : ", at most " + format_size(limit))});
    facts_["cache"] = json::Object{{"dir", json_text(folder)},
                                   {"writable", fault.empty()},
                                   {"max_bytes", static_cast<std::int64_t>(limit)}};
    if (!fault.empty())
      add_problem(false, fault,
                  "Set CUKILN_CACHE_DIR to a writable folder, or each process compiles for itself");
  }

  void check_bundles(const RuntimeOptions& options) {
    for (const std::string& path : *options.bundles) {
      try {
        table_.add({"bundle", concat(path, ", ", cache::Bundle::open(path).size(), " kernels")});
      } catch (const Error& error) {
        add_problem(true, error.what(),
                    "Correct CUKILN_BUNDLES, or build the bundle again with `cukiln precompile --bundle`");
      }
    }
    facts_["bundles"] = json_texts(*options.bundles);
  }

  void check_fleet(const RuntimeOptions& options) {
    facts_["fleet"] = nullptr;
    if (options.remote->empty()) return;
    const auto [server, failure] = cache::probe_fleet(*options.remote);
    const bool answers = failure.empty();
    if (!answers)
      add_problem(true, concat("fleet server ", server, ": ", failure),
                  "Correct CUKILN_REMOTE; until then each host compiles for itself");
    table_.add({"fleet", concat(server, answers ? ", answers" : ", does not answer")});
    facts_["fleet"] = json::Object{{"server", json_text(server)}, {"answers", answers}};
  }

  void add_problem(bool is_error, const std::string& message, const std::string& advice) {
    healthy_ = healthy_ && !is_error;
    const char* severity = is_error ? "error" : "warning";
    notes_ += concat("\n", severity, ": ", message, "\n  ", advice, ".\n");
    problems_.push_back(
        json::Object{{"severity", severity}, {"message", json_text(message)}, {"advice", advice}});
  }

  int report(bool as_json) {
    if (as_json) {
      facts_["version"] = CUKILN_VERSION;
      facts_["ok"] = healthy_;
      facts_["problems"] = std::move(problems_);
      print_json(std::move(facts_));
    } else {
      print_line("cukiln " CUKILN_VERSION);
      table_.print();
      print_line(notes_.empty() ? "\nNo problems found." : notes_);
    }
    return healthy_ ? exit_success : exit_failure;
  }

 private:
  void describe_compiler(Runtime& runtime, const CompilerInfo& nvrtc) {
    std::vector<std::string> archs;
    archs.reserve(nvrtc.architectures.size());
    for (const int sm : nvrtc.architectures) archs.push_back(concat("sm_", sm));
    const bool chosen = !runtime.options().nvrtc->empty();
    table_.add({"NVRTC",
                concat(dotted_version(nvrtc.version), " at ", nvrtc.path, chosen ? " (CUKILN_NVRTC)" : "")});
    table_.add({"compiles for", llvm::join(archs, " ")});
    table_.add({"CUDA headers", nvrtc.include_dirs.empty()
                                    ? "none (only templates that include them need them)"
                                    : llvm::join(nvrtc.include_dirs, " ")});
    table_.add({"jobs", std::to_string(*runtime.options().jobs)});
    facts_["jobs"] = *runtime.options().jobs;
    facts_["nvrtc"] = json::Object{{"path", json_text(nvrtc.path)},
                                   {"version", dotted_version(nvrtc.version)},
                                   {"build_id", nvrtc.build_id},
                                   {"archs", json_texts(archs)},
                                   {"include_dirs", json_texts(nvrtc.include_dirs)}};

    if (driver_version() != 0 && nvrtc.version / 1000 > driver_version() / 1000) {
      add_problem(
          true,
          concat("the driver supports CUDA ", dotted_version(driver_version()),
                 " and cannot load what NVRTC ", dotted_version(nvrtc.version), " compiles"),
          "Update the driver, or install an NVRTC of its major version (pip install nvidia-cuda-nvrtc-cu12)");
    }
    for (const DeviceInfo& gpu : gpus_) {
      if (runtime.can_compile(gpu.target)) continue;
      add_problem(true,
                  concat("NVRTC ", dotted_version(nvrtc.version), " cannot compile for GPU ", gpu.index, " (",
                         gpu.target.name(), ")"),
                  "Set CUKILN_NVRTC to a version that knows this architecture");
    }
    // Only a compile shows that NVRTC finds its companion library.
    runtime.ptx(Template::from_string("__global__ void probe() {}").specialize("probe"),
                Target::parse("sm_90"));
  }

  std::vector<DeviceInfo> gpus_;
  Table table_;
  std::string notes_;
  json::Object facts_;
  json::Array problems_;
  bool healthy_ = true;
};

int run_doctor(Arguments& arguments) {
  arguments.parse();
  Examination examination;
  examination.check_gpus();
  try {
    Runtime runtime;
    unfreeze(runtime);
    examination.check_compiler(runtime);
    examination.check_cache(runtime.options());
    examination.check_bundles(runtime.options());
    examination.check_fleet(runtime.options());
  } catch (const Error& error) {
    examination.add_problem(true, error.what(), "Correct or unset that variable");
  }
  return examination.report(arguments.json());
}

const Command doctor_command("doctor", "Check the driver, the GPUs, NVRTC, the cache folder and the fleet",
                             run_doctor);

}  // namespace
}  // namespace cukiln::cli
