#include <cukiln/ops/mhc.hpp>

#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {

std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Sizes& sizes) {
  Settings settings = {{"num_tokens", std::to_string(sizes.num_tokens)},
                       {"mhc_mult", std::to_string(sizes.mhc_mult)}};
  const auto bytes_of = [&](const char* name) {
    const detail::Operation& op = detail::find_operation(name);
    return detail::workspace_bytes(runtime, stream, op, op.usual(settings));
  };
  const std::size_t for_mixes = bytes_of("mhc.pre_split_mixes_bwd");
  settings.emplace_back("hidden", std::to_string(sizes.hidden));
  const std::size_t for_gradients = bytes_of("mhc.pre_norm_fn_bwd");
  // The separate passes need the most, and a small SM budget may choose them later.
  settings.emplace_back("lag", "0");
  return std::max({for_mixes, for_gradients, bytes_of("mhc.pre_big_fuse")});
}

}  // namespace cukiln::mhc
