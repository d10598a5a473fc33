#include "runtime/tool_api.hpp"

#include "runtime/runtime_state.hpp"

namespace cukiln::detail {

cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target) {
  return runtime.state().resolver().tiers().compiler().identify(
      {specialization, target, *runtime.options().debug});
}

cache::Digest request_key(const Runtime& runtime, const Specialization& specialization, Target target) {
  return Request(specialization, target, *runtime.options().debug).key;
}

}  // namespace cukiln::detail
