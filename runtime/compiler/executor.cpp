#include "runtime/compiler/executor.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "runtime/compiler/c_interface.hpp"

namespace cukiln::compiler {
namespace {

/// Declared here so that building cuKiln needs no nvJitLink.h. These are the same in every release.
struct JitLink {
  using Handle = void*;
  static constexpr int any_input = 10;

  int (*create)(Handle*, std::uint32_t, const char**);
  int (*destroy)(Handle*);
  int (*add)(Handle, int, const void*, std::size_t, const char*);
  int (*complete)(Handle);
  int (*cubin_size)(Handle, std::size_t*);
  int (*cubin)(Handle, void*);
  int (*errors_size)(Handle, std::size_t*);
  int (*errors)(Handle, char*);
  int (*notes_size)(Handle, std::size_t*);
  int (*notes)(Handle, char*);

  bool bind(SharedLibrary& library) {
    return library && library.bind(create, "nvJitLinkCreate") && library.bind(destroy, "nvJitLinkDestroy") &&
           library.bind(add, "nvJitLinkAddData") && library.bind(complete, "nvJitLinkComplete") &&
           library.bind(cubin_size, "nvJitLinkGetLinkedCubinSize") &&
           library.bind(cubin, "nvJitLinkGetLinkedCubin") &&
           library.bind(errors_size, "nvJitLinkGetErrorLogSize") &&
           library.bind(errors, "nvJitLinkGetErrorLog") &&
           library.bind(notes_size, "nvJitLinkGetInfoLogSize") && library.bind(notes, "nvJitLinkGetInfoLog");
  }
};

JobResult run_linker(const Job& job) {
  JitLink linker{};
  SharedLibrary library(job.name, RTLD_LAZY);
  if (!linker.bind(library)) return {.status = JobResult::Status::no_library, .log = library.failure()};
  std::vector<const char*> options = c_strings(job.options);
  JitLink::Handle handle = nullptr;
  int status = linker.create(&handle, options.size(), options.data());
  // The linker keeps the pointers, for its messages.
  std::vector<std::string> names(job.inputs.size());
  for (std::size_t at = 0; at < job.inputs.size() && status == 0; ++at) {
    names[at] = "object " + std::to_string(at);
    status = linker.add(handle, JitLink::any_input, job.inputs[at].data(), job.inputs[at].size(),
                        names[at].c_str());
  }
  if (status == 0) status = linker.complete(handle);

  JobResult result{.status = status == 0 ? JobResult::Status::ok : JobResult::Status::failed};
  if (handle != nullptr) {
    result.log = up_to_terminator(output_of(handle, linker.errors_size, linker.errors)) +
                 up_to_terminator(output_of(handle, linker.notes_size, linker.notes));
    if (status == 0) result.product = output_of(handle, linker.cubin_size, linker.cubin);
    linker.destroy(&handle);
  }
  if (status != 0 && result.log.empty())
    result.log = "error: nvJitLink gave status " + std::to_string(status);
  return result;
}

JobResult run_command(const Job& job) {
  // The words are the script's arguments, so the shell reads none of them. Search paths from the environment
  // would be inputs that no key has.
  std::vector<const char*> words = c_strings(job.options);
  words.insert(
      words.begin(),
      {"sh", "-c",
       R"(unset CPATH CPLUS_INCLUDE_PATH; cd "$0" && TMPDIR="$0" LC_ALL=C "$@" >log 2>&1 </dev/null && : >succeeded)",
       job.name.c_str()});
  words.push_back(nullptr);
  pid_t pid = 0;
  if (const int error =
          ::posix_spawn(&pid, "/bin/sh", nullptr, nullptr, const_cast<char**>(words.data()), environ))
    return {.status = JobResult::Status::no_library, .log = std::generic_category().message(error)};
  // A host that reaps its own children takes the status, so success is told by a file.
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  return {.status = ::access((job.name + "/succeeded").c_str(), F_OK) == 0 ? JobResult::Status::ok
                                                                           : JobResult::Status::failed};
}

}  // namespace

JobResult Executor::run(const Job& job, const FileServer& server) {
  if (job.kind == Job::Kind::link) return run_linker(job);
  if (job.kind == Job::Kind::command) return run_command(job);
  std::call_once(opened_, [&] { nvrtc_.emplace(nvrtc_path_, builtins_path_, may_raise_stack_limit_); });
  return nvrtc_->run(job, server);
}

}  // namespace cukiln::compiler
