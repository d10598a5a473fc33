#include "tools/bench/extensions.hpp"

#include <utility>

namespace cukiln::bench {
namespace {

const Backend* last_backend = nullptr;
const RoutineAlias* last_alias = nullptr;

}  // namespace

Backend::Backend(const char* operation, const char* name, Make make, Role role) noexcept
    : operation(operation), name(name), make(make), role(role), next(std::exchange(last_backend, this)) {}

Backend::Backend(const char* operation, const char* name, Maker make)
    : operation(operation),
      name(name),
      make(std::move(make)),
      role(Role::rival),
      next(std::exchange(last_backend, this)) {}

std::vector<const Backend*> Backend::of(std::string_view operation) {
  std::vector<const Backend*> found;
  for (const Backend* backend = last_backend; backend != nullptr; backend = backend->next) {
    if (operation == backend->operation) found.insert(found.begin(), backend);
  }
  return found;
}

RoutineAlias::RoutineAlias(const char* name, const char* operation, Translate translate) noexcept
    : name(name), operation(operation), translate(translate), next(std::exchange(last_alias, this)) {}

const RoutineAlias* RoutineAlias::find(std::string_view name) {
  const RoutineAlias* alias = last_alias;
  while (alias != nullptr && name != alias->name) alias = alias->next;
  return alias;
}

}  // namespace cukiln::bench
