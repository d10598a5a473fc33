#include "runtime/driver/loader.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Demangle/Demangle.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/elf.hpp"
#include "runtime/driver/context.hpp"
#include "runtime/driver/kernel_state.hpp"

namespace cukiln {
namespace {

unsigned long long context_id(CUcontext context) {
  unsigned long long id = 0;
  driver::check(driver::api().cuCtxGetId(context, &id), "identifying the context");
  return id;
}

void require_loadable(const Binary& binary, const DeviceInfo& device) {
  // Cubins load on any driver of their own major version or a later one.
  if (binary.cuda_version / 1000 > driver_version() / 1000) {
    detail::fail(ErrorCode::driver_too_old, binary.instantiation, " was compiled by NVRTC ",
                 driver::cuda_version_text(binary.cuda_version), ", which needs a driver for CUDA ",
                 binary.cuda_version / 1000, ".0 or later; this one supports ",
                 driver::cuda_version_text(driver_version()),
                 ". Update it, or set CUKILN_NVRTC to an older NVRTC");
  }
  if (!binary.target.runs_on(device.target.sm())) {
    detail::fail(ErrorCode::unsupported_target, binary.instantiation, " was compiled for ",
                 binary.target.name(), ", but GPU ", device.index, " (", device.name, ") needs ",
                 device.target.name());
  }
}

}  // namespace

// The status is ignored: at exit the driver may have shut down already.
driver::Module::~Module() {
  if (library != nullptr) api().cuLibraryUnload(library);
}

Kernel::State::State(BinaryPtr compiled, std::shared_ptr<driver::Module> in_module,
                     driver::Loader::Retarget for_other_gpu)
    : binary(std::move(compiled)),
      retarget(std::move(for_other_gpu)),
      api(driver::api()),
      module(std::move(in_module)) {
  const std::string action = "loading " + binary->instantiation;
  if (module->library == nullptr) {
    driver::check(api.cuLibraryLoadData(&module->library, module->first->cubin.data(), nullptr, nullptr, 0,
                                        nullptr, nullptr, 0),
                  action);
  }
  driver::check(api.cuLibraryGetKernel(&kernel, module->library, binary->symbol.c_str()), action);
}

Kernel::State::~State() { delete loaded_.load(); }

bool Kernel::State::is_loaded_in(CUcontext context) const {
  return loaded_function(context_id(context)) != nullptr;
}

CUfunction Kernel::State::function_in_current_context() const {
  CUfunction function = nullptr;
  driver::check(api.cuKernelGetFunction(&function, kernel), "loading " + binary->instantiation);
  return function;
}

bool Kernel::State::load_in_current_context() const {
  CUcontext context = driver::context_of(nullptr);
  if (is_loaded_in(context)) return false;
  const DeviceInfo& device = device_of();
  require_loadable(*binary, device);
  CUfunction function = function_in_current_context();
  const auto allow = [&](CUfunction_attribute attribute, int value) {
    driver::check(api.cuKernelSetAttribute(attribute, value, kernel, device.index),
                  "configuring " + binary->instantiation);
  };
  allow(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        device.max_shared_bytes - binary->resources.static_shared_bytes);
  if (device.target.sm() >= 90) allow(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  home_device = device.index;
  const unsigned long long id = context_id(context);
  const std::lock_guard lock(mutex_);
  if (loaded_function(id) != nullptr) return false;
  loaded_.store(new Loaded{id, function, std::unique_ptr<const Loaded>(loaded_.load())},
                std::memory_order_release);
  return true;
}

namespace driver {

std::string kernel_key(const Binary& binary) { return binary.cubin_key + binary.instantiation; }

const std::shared_ptr<Module>& Loader::module_for(const BinaryPtr& binary) {
  std::shared_ptr<Module>& chosen = module_of_kernel_[kernel_key(*binary)];
  if (chosen) return chosen;
  std::vector<std::shared_ptr<Module>>& modules = sources_[binary->source_key].modules;
  auto found = llvm::find_if(modules, [&](const auto& module) {
    return binary->is_in_every_compile && module->is_common &&
           llvm::is_contained(compiler::kernel_symbols(module->first->cubin), binary->symbol);
  });
  if (found == modules.end())
    found = llvm::find_if(modules,
                          [&](const auto& module) { return module->first->cubin_key == binary->cubin_key; });
  chosen = found != modules.end() ? *found : modules.emplace_back(std::make_shared<Module>(binary));
  chosen->is_common |= binary->is_in_every_compile;
  return chosen;
}

void Loader::claim_variables(const BinaryPtr& binary) {
  if (binary->variables.empty()) return;
  const std::lock_guard lock(mutex_);
  std::map<std::string, BinaryPtr>& users = sources_[binary->source_key].first_users;
  for (const std::string& variable : binary->variables) {
    const auto other = users.find(variable);
    if (other == users.end() || module_for(other->second) == module_for(binary)) continue;
    detail::fail(
        ErrorCode::invalid_argument, binary->instantiation, " and ", other->second->instantiation,
        " both use the __device__ variable '", llvm::demangle(variable),
        "', but were compiled apart, so each would have its own copy. List the instantiations in the "
        "template's `kernels`, which compiles them together, or pass the variable's memory as an argument");
  }
  for (const std::string& variable : binary->variables) users.emplace(variable, binary);
}

Kernel Loader::load(const BinaryPtr& binary, Stream stream, const Retarget& retarget) {
  require_loadable(*binary, device_of(stream));
  std::shared_ptr<Kernel::State> state;
  {
    const std::lock_guard lock(mutex_);
    const std::string key = kernel_key(*binary);
    auto found = by_key_.find(key);
    if (found == by_key_.end()) {
      found =
          by_key_.emplace(key, std::make_shared<Kernel::State>(binary, module_for(binary), retarget)).first;
    }
    state = found->second;
  }
  // Guessing among several GPUs would leave a context on one that this rank does not own.
  CUcontext owner = owner_of_kernels(stream);
  if (owner != nullptr ? !state->is_loaded_in(owner) : devices().size() == 1) {
    const StreamScope scope(stream);
    if (state->load_in_current_context()) loads_.fetch_add(1, std::memory_order_relaxed);
  }
  return Kernel(std::move(state));
}

bool Loader::is_loaded(const Binary& binary, Stream stream) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(kernel_key(binary));
  if (found == by_key_.end()) return false;
  CUcontext context = context_of(stream);
  if (context != nullptr)
    return found->second->is_loaded_in(context) || found->second->is_loaded_in(owner_of_kernels(stream));
  if (devices().size() > 1) return true;
  const StreamScope scope(stream);
  return found->second->is_loaded_in(context_of(stream));
}

}  // namespace driver
}  // namespace cukiln
