// The operations that a process knows: the shipped ones, and those of every library that it links or loads.
#pragma once

#include <cukiln/operation/description.hpp>
#include <cukiln/version.hpp>

namespace cukiln::kit {

/// Each library of operations has its own, from `cukiln_add_operations`.
[[gnu::visibility("hidden")]] const SourceFiles& embedded_sources();

/// The one instance of a description, built on first use and never destroyed.
template <class Description>
[[gnu::visibility("hidden")]] const Description& described() {
  static const Description* const instance = [] {
    auto* description = new Description;
    description->finish_declaration(embedded_sources);
    return description;
  }();
  return *instance;
}

/// This and its arguments stay as they are in every release, so that a library of another one is refused.
CUKILN_API void register_operation(const char* release, const Operation& (*describe)()) noexcept;

/// At namespace scope, `const Registered<Description> kName;` adds it to `operations()`.
template <class Description>
struct __attribute__((visibility("hidden"))) Registered {
  Registered() noexcept {
    register_operation(CUKILN_VERSION, []() -> const Operation& { return described<Description>(); });
  }
};

/// By name. The first call loads the libraries that CUKILN_OPERATIONS lists.
CUKILN_API const std::vector<const Operation*>& operations();
CUKILN_API const Operation& find_operation(std::string_view name);
/// Loads a library for good, and returns the operations that it holds.
CUKILN_API std::vector<const Operation*> load_operations(const std::string& path);

}  // namespace cukiln::kit
