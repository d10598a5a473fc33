#include "runtime/compiler/nvrtc_library.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <type_traits>

// clang-format off
#define CUKILN_NVRTC_FUNCTIONS(X) \
  X(Version) X(GetErrorString) X(GetNumSupportedArchs) X(GetSupportedArchs) X(CreateProgram) X(DestroyProgram) \
  X(AddNameExpression) X(CompileProgram) X(GetLoweredName) X(GetProgramLogSize) X(GetProgramLog) \
  X(GetCUBINSize) X(GetCUBIN) X(GetPTXSize) X(GetPTX)
// clang-format on

namespace cukiln::compiler {

struct NvrtcLibrary::Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUKILN_DECLARE(name) decltype(&nvrtc##name) name = nullptr;
  CUKILN_NVRTC_FUNCTIONS(CUKILN_DECLARE)
#undef CUKILN_DECLARE
};

namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

template <class GetSize, class Get>
std::string program_output(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  if (get_size(program, &size) != NVRTC_SUCCESS || size == 0) return {};
  std::string output(size, '\0');
  get(program, output.data());
  return output;
}

std::string up_to_terminator(const std::string& text) { return text.substr(0, text.find('\0')); }

}  // namespace

NvrtcLibrary::NvrtcLibrary(const std::string& path, const std::string& builtins_path,
                           bool may_raise_stack_limit)
    : nvrtc_(std::make_unique<Functions>()) {
  // NVRTC asks the loader for its builtins by name alone, which finds them only if they are loaded already.
  if (!builtins_path.empty()) ::dlopen(builtins_path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  const auto bind = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(::dlsym(library, name));
    return function != nullptr;
  };
#define CUKILN_BIND(name) &&bind(nvrtc_->name, "nvrtc" #name)
  if (!(library != nullptr CUKILN_NVRTC_FUNCTIONS(CUKILN_BIND))) {
    about_ = {.status = JobResult::Status::no_library, .log = ::dlerror()};
    return;
  }
#undef CUKILN_BIND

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

JobResult NvrtcLibrary::run(const Job& job) const {
  JobResult result = about_;
  if (result.status != JobResult::Status::ok || job.names.empty()) return result;

  const std::vector<const char*> names = c_strings(job.names);
  const std::vector<const char*> texts = c_strings(job.texts);
  std::vector<const char*> options = c_strings(job.options);
  for (const std::string& option : own_options_) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult status = nvrtc_->CreateProgram(&program, texts[0], names[0], static_cast<int>(names.size() - 1),
                                             texts.data() + 1, names.data() + 1);
  const auto destroy = [this](nvrtcProgram made) { nvrtc_->DestroyProgram(&made); };
  const std::unique_ptr<_nvrtcProgram, decltype(destroy)> owner(program, destroy);
  const char* symbol = nullptr;
  if (status == NVRTC_SUCCESS) status = nvrtc_->AddNameExpression(program, job.instantiation.c_str());
  if (status == NVRTC_SUCCESS) {
    status = nvrtc_->CompileProgram(program, static_cast<int>(options.size()), options.data());
    result.log = up_to_terminator(program_output(program, nvrtc_->GetProgramLogSize, nvrtc_->GetProgramLog));
  }
  if (status == NVRTC_SUCCESS) status = nvrtc_->GetLoweredName(program, job.instantiation.c_str(), &symbol);

  if (status == NVRTC_SUCCESS) {
    result.symbol = symbol;
    result.cubin = program_output(program, nvrtc_->GetCUBINSize, nvrtc_->GetCUBIN);
    if (job.want_ptx)
      result.ptx = up_to_terminator(program_output(program, nvrtc_->GetPTXSize, nvrtc_->GetPTX));
    return result;
  }
  result.status = status == NVRTC_ERROR_INVALID_OPTION              ? JobResult::Status::bad_option
                  : status == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? JobResult::Status::no_library
                                                                    : JobResult::Status::failed;
  if (result.log.empty()) result.log = nvrtc_->GetErrorString(status);
  return result;
}

}  // namespace cukiln::compiler
