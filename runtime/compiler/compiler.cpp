#include "runtime/compiler/compiler.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <unistd.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/diagnosis.hpp"
#include "runtime/compiler/dump.hpp"
#include "runtime/compiler/elf.hpp"
#include "runtime/compiler/make_job.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::compiler {
namespace {

/// The process id in the high half and its threads inside NVRTC in the low half. A child that inherits a
/// count has inherited NVRTC's locks with nobody to release them.
std::atomic<std::uint64_t> threads_in_nvrtc{0};

void enter_nvrtc() {
  const std::uint64_t self = static_cast<std::uint64_t>(::getpid()) << 32;
  std::uint64_t seen = threads_in_nvrtc.load();
  std::uint32_t count = 0;
  do {
    count = static_cast<std::uint32_t>(seen);
    if (count != 0 && seen - count != self) {
      throw Error(ErrorCode::worker_failed,
                  "this process was forked during an in-process compile, which leaves NVRTC unusable in it; "
                  "use CUKILN_COMPILER=worker");
    }
  } while (!threads_in_nvrtc.compare_exchange_weak(seen, self + count + 1));
}

/// The toolkit's headers may include the built-in ones, out of the scan's sight.
std::string standard_headers_version() {
  cache::Hasher hasher;
  for (const auto& [name, text] : source::builtin_headers()) {
    if (name != source::types_header) hasher.add(text);
  }
  return hasher.finish().hex().substr(0, 8);
}

}  // namespace

const NvrtcInstall& Compiler::nvrtc() {
  const std::lock_guard lock(mutex_);
  if (!nvrtc_) nvrtc_ = find_nvrtc(options_.nvrtc.value_or(""));
  return *nvrtc_;
}

const ToolkitHeaders& Compiler::toolkit(const std::vector<std::string>& named) {
  const NvrtcInstall& install = nvrtc();
  const std::lock_guard lock(mutex_);
  auto found = toolkits_.find(named);
  if (found == toolkits_.end()) {
    found = toolkits_.emplace(named, find_toolkit_headers(install, named)).first;
    found->second.version += ", built-in " + standard_headers_version();
  }
  return found->second;
}

std::string Compiler::source_root(const Request& request) const {
  const bool points_at_dump = request.debug != DebugInfo::none && !options_.dump_dir->empty();
  return points_at_dump ? Dump(*options_.dump_dir, request).source_folder() : virtual_root;
}

cache::Entry Compiler::identify(const Request& request) {
  const Template::Data& data = request.specialization.source().data();
  cache::Entry entry{.request_key = request.key,
                     .inputs = request.inputs(),
                     .manifest_entry = request.stored_manifest_entry()};
  entry.inputs.compiler = nvrtc().description();
  // Line information that points into one dump folder must not be served to a user of another.
  if (const std::string root = source_root(request); root != virtual_root) {
    entry.inputs.compiler += ", line information for " + *options_.dump_dir;
  }
  if (data.uses_toolkit) entry.inputs.toolkit = toolkit(data.toolkit_dirs).version;
  entry.key = artifact_key(request.key, entry.inputs);
  return entry;
}

Compiled Compiler::compile(const Request& request, bool want_ptx) {
  const Template::Data& data = request.specialization.source().data();
  const std::string root = source_root(request);
  Job job = make_job(request, root,
                     data.uses_toolkit ? toolkit(data.toolkit_dirs).folders : std::vector<std::string>());
  job.want_ptx = want_ptx;
  JobResult result = run(job);
  check_result(request, result, root, nvrtc());
  if (result.cubin.empty()) {
    throw Error(ErrorCode::compile_failed,
                "NVRTC made no cubin of " + request.label() + "; check its options", result.log);
  }

  cache::Entry entry = identify(request);
  try {
    entry.resources = read_resources(result.cubin, result.symbol);
  } catch (const Error& error) {
    detail::fail(ErrorCode::unknown_kernel, "'", job.instantiation, "' in ", data.name,
                 " is not a __global__ function with a body: ", error.what());
  }
  read_spills(result.log, result.symbol, entry.resources);
  entry.symbol = std::move(result.symbol);
  entry.cuda_version = result.version;
  entry.log = portable_log(result.log, root);
  entry.cubin = std::move(result.cubin);
  return {std::move(entry), std::move(result.ptx)};
}

CompilerInfo Compiler::info() {
  const NvrtcInstall& install = nvrtc();
  const std::vector<std::string>& folders = toolkit({}).folders;
  std::unique_lock lock(mutex_);
  if (!about_) {
    lock.unlock();
    JobResult result = run({});
    check_library(result, install);
    lock.lock();
    about_ = std::move(result);
  }
  return {install.path, about_->version, install.build_id, about_->architectures, folders};
}

JobResult Compiler::run(const Job& job) {
  const NvrtcInstall& install = nvrtc();
  const bool in_process = options_.compiler == CompilerMode::in_process;
  std::unique_lock lock(mutex_);
  job_ended_.wait(lock, [&] { return running_ < *options_.jobs || cancelled_; });
  if (cancelled_) throw Error(ErrorCode::cancelled, "the runtime was destroyed before a compile could start");
  if (!in_process && !workers_) {
    workers_ =
        std::make_unique<WorkerPool>(WorkerPool::Options{install, find_worker(), *options_.compile_timeout});
  }
  ++running_;
  lock.unlock();
  const auto leave = llvm::make_scope_exit([&] {
    lock.lock();
    --running_;
    job_ended_.notify_one();
  });
  return in_process ? run_in_process(job) : workers_->run(job);
}

JobResult Compiler::run_in_process(const Job& job) {
  const NvrtcInstall& install = nvrtc();
  enter_nvrtc();
  const auto leave = llvm::make_scope_exit([] { --threads_in_nvrtc; });
  {
    const std::lock_guard lock(mutex_);
    if (!library_) library_ = std::make_unique<NvrtcLibrary>(install.path, install.builtins_path, false);
  }
  return library_->run(job);
}

void Compiler::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  job_ended_.notify_all();
  if (workers_) workers_->cancel();
}

}  // namespace cukiln::compiler
