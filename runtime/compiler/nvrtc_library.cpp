#include "runtime/compiler/nvrtc_library.hpp"

#include <nvrtc.h>

#include "runtime/compiler/c_interface.hpp"
#include "runtime/compiler/file_hooks.hpp"

// clang-format off
#define CUKILN_NVRTC_FUNCTIONS(X) \
  X(Version) X(GetErrorString) X(GetNumSupportedArchs) X(GetSupportedArchs) X(CreateProgram) X(DestroyProgram) \
  X(AddNameExpression) X(CompileProgram) X(GetLoweredName) X(GetProgramLogSize) X(GetProgramLog) \
  X(GetCUBINSize) X(GetCUBIN) X(GetPTXSize) X(GetPTX) X(GetLTOIRSize) X(GetLTOIR)
// clang-format on

namespace cukiln::compiler {

struct NvrtcLibrary::Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUKILN_DECLARE(name) decltype(&nvrtc##name) name = nullptr;
  CUKILN_NVRTC_FUNCTIONS(CUKILN_DECLARE)
#undef CUKILN_DECLARE
};

NvrtcLibrary::NvrtcLibrary(const std::string& path, const std::string& builtins_path,
                           bool may_raise_stack_limit)
    : nvrtc_(std::make_unique<Functions>()) {
  // NVRTC asks the loader for its builtins by name alone, which finds them only if they are loaded already.
  const SharedLibrary builtins =
      builtins_path.empty() ? SharedLibrary() : SharedLibrary(builtins_path, RTLD_LAZY);
  SharedLibrary library(path, RTLD_LAZY);
#define CUKILN_BIND(name) &&library.bind(nvrtc_->name, "nvrtc" #name)
  if (!(library CUKILN_NVRTC_FUNCTIONS(CUKILN_BIND))) {
    about_ = {.status = JobResult::Status::no_library, .log = library.failure()};
    return;
  }
#undef CUKILN_BIND
  hook_file_calls(library.handle());

  int major = 0;
  int minor = 0;
  int count = 0;
  nvrtc_->Version(&major, &minor);
  nvrtc_->GetNumSupportedArchs(&count);
  about_.version = major * 1000 + minor * 10;
  about_.architectures.resize(count);
  nvrtc_->GetSupportedArchs(about_.architectures.data());

  // From 12.9 on NVRTC has a cache of its own, which starts the driver and drops the log.
  if (about_.version >= 12090) own_options_.emplace_back("--no-cache");
  if (!may_raise_stack_limit) own_options_.emplace_back("--modify-stack-limit=false");
}

NvrtcLibrary::~NvrtcLibrary() = default;

JobResult NvrtcLibrary::run(const Job& job, const FileServer& server) const {
  JobResult result = about_;
  if (result.status != JobResult::Status::ok || job.kind == Job::Kind::describe) return result;

  std::vector<const char*> options = c_strings(job.options);
  for (const std::string& option : own_options_) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult status =
      nvrtc_->CreateProgram(&program, job.inputs.front().c_str(), job.name.c_str(), 0, nullptr, nullptr);
  const auto destroy = [this](nvrtcProgram made) { nvrtc_->DestroyProgram(&made); };
  const std::unique_ptr<_nvrtcProgram, decltype(destroy)> owner(program, destroy);
  for (const std::string& instantiation : job.instantiations) {
    if (status == NVRTC_SUCCESS) status = nvrtc_->AddNameExpression(program, instantiation.c_str());
  }
  if (status == NVRTC_SUCCESS) {
    std::optional<ServedFiles> files;
    if (job.served) files.emplace(server);
    status = nvrtc_->CompileProgram(program, static_cast<int>(options.size()), options.data());
    result.log = up_to_terminator(output_of(program, nvrtc_->GetProgramLogSize, nvrtc_->GetProgramLog));
    // Every job includes a built-in header first.
    if (files && !files->was_opened_through() && status == NVRTC_ERROR_COMPILATION) {
      result.status = JobResult::Status::unserved;
      return result;
    }
  }
  for (const std::string& instantiation : job.instantiations) {
    const char* symbol = nullptr;
    if (status == NVRTC_SUCCESS) status = nvrtc_->GetLoweredName(program, instantiation.c_str(), &symbol);
    if (status == NVRTC_SUCCESS) result.symbols.emplace_back(symbol);
  }

  if (status == NVRTC_SUCCESS) {
    result.product = output_of(program, nvrtc_->GetCUBINSize, nvrtc_->GetCUBIN);
    if (result.product.empty()) result.product = output_of(program, nvrtc_->GetLTOIRSize, nvrtc_->GetLTOIR);
    if (job.want_ptx || result.product.find(".nv.global") != std::string::npos)
      result.ptx = up_to_terminator(output_of(program, nvrtc_->GetPTXSize, nvrtc_->GetPTX));
    return result;
  }
  result.status = status == NVRTC_ERROR_INVALID_OPTION              ? JobResult::Status::bad_option
                  : status == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? JobResult::Status::no_library
                                                                    : JobResult::Status::failed;
  if (result.log.empty()) result.log = nvrtc_->GetErrorString(status);
  return result;
}

}  // namespace cukiln::compiler
