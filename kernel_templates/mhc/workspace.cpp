#include <cukiln/operation/dispatch.hpp>
#include <cukiln/ops/mhc/types.hpp>

namespace cukiln::mhc {

std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Sizes& sizes) {
  Settings settings = {{"num_tokens", std::to_string(sizes.num_tokens)},
                       {"mhc_mult", std::to_string(sizes.mhc_mult)}};
  const auto bytes_of = [&](const char* name) {
    const kit::Operation& op = kit::find_operation(name);
    return kit::workspace_bytes(runtime, stream, op, op.usual(settings));
  };
  const std::size_t for_mixes = bytes_of("mhc.pre_split_mixes_bwd");
  settings.emplace_back("hidden", std::to_string(sizes.hidden));
  const std::size_t for_gradients = bytes_of("mhc.pre_norm_fn_bwd");
  const std::size_t for_one_pass = bytes_of("mhc.pre_big_fuse");
  // A smaller SM budget may choose these later.
  settings.emplace_back("passes", "2");
  return std::max({for_mixes, for_gradients, for_one_pass, bytes_of("mhc.pre_big_fuse")});
}

}  // namespace cukiln::mhc
