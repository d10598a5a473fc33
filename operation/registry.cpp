#include <dlfcn.h>

#include <cstring>
#include <cukiln/operation/registry.hpp>
#include <filesystem>
#include <list>
#include <mutex>
#include <sstream>

#include "support/shared_library.hpp"

namespace cukiln::kit {
namespace {

struct Registration {
  const char* release;
  const Operation& (*describe)();

  std::string library() const {
    Dl_info found{};
    return ::dladdr(reinterpret_cast<void*>(describe), &found) != 0 ? found.dli_fname : "";
  }
};

struct Registry {
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  /// Loading a library registers its operations, on the same thread.
  std::recursive_mutex mutex;
  std::vector<Registration> pending;
  std::vector<Registration> accepted;
  /// Callers keep the earlier lists.
  std::list<std::vector<const Operation*>> lists{1};
  bool has_read_variable = false;

  /// A library with one bad description adds nothing, and is reported once.
  void accept_pending() {
    const std::vector<Registration> offered = std::exchange(pending, {});
    std::vector<const Operation*> all = lists.back();
    std::optional<Error> failure;
    std::vector<std::string> refused;
    for (const Registration& one : offered) {
      try {
        require(std::strcmp(one.release, CUKILN_VERSION) == 0, "it was built for cuKiln ", one.release,
                "; build it again for ", CUKILN_VERSION);
        const Operation& operation = one.describe();
        const auto is_namesake = [&](const Operation* other) {
          return std::strcmp(other->name(), operation.name()) == 0;
        };
        require(std::ranges::none_of(all, is_namesake), "there is an operation ", operation.name(),
                " already");
        all.push_back(&operation);
      } catch (const Error& error) {
        refused.push_back(one.library());
        if (!failure) failure.emplace(error.code(), concat(one.library(), ": ", error.what()));
      }
    }
    all = lists.back();
    for (const Registration& one : offered) {
      if (!refused.empty() && std::ranges::count(refused, one.library()) != 0) continue;
      accepted.push_back(one);
      all.push_back(&one.describe());
    }
    std::ranges::sort(all, {},
                      [](const Operation* operation) { return std::string_view(operation->name()); });
    lists.push_back(std::move(all));
    if (failure) throw Error(*failure);
  }
};

}  // namespace

void register_operation(const char* release, const Operation& (*describe)()) noexcept {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  registry.pending.push_back({release, describe});
}

const std::vector<const Operation*>& operations() {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  if (!registry.has_read_variable) {
    const char* listed = std::getenv("CUKILN_OPERATIONS");
    std::istringstream paths(listed != nullptr ? listed : "");
    for (std::string path; std::getline(paths, path, ':');) {
      if (!path.empty()) load_operations(path);
    }
    registry.has_read_variable = true;
  }
  if (!registry.pending.empty()) registry.accept_pending();
  return registry.lists.back();
}

const Operation& find_operation(std::string_view name) {
  for (const Operation* operation : operations()) {
    if (name == operation->name()) return *operation;
  }
  fail(ErrorCode::invalid_argument, "there is no operation '", name,
       "'; `cukiln ops` lists them, and CUKILN_OPERATIONS names libraries that hold more");
}

std::vector<const Operation*> load_operations(const std::string& path) {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  const SharedLibrary library(std::filesystem::absolute(path));
  if (!library) fail(ErrorCode::io, "cannot load the operations in ", path, ": ", library.failure());
  if (!registry.pending.empty()) registry.accept_pending();
  std::vector<const Operation*> held;
  for (const Registration& one : registry.accepted) {
    std::error_code ignored;
    if (std::filesystem::equivalent(one.library(), path, ignored)) held.push_back(&one.describe());
  }
  require(!held.empty(), path,
          " holds no operation that this cuKiln accepts; expected a library from cukiln_add_operations");
  std::ranges::sort(held, {}, [](const Operation* operation) { return std::string_view(operation->name()); });
  return held;
}

}  // namespace cukiln::kit
