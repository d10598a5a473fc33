// The whole router: from a token's logits to its experts and their weights.
//
// A warp takes a token and keeps its row in registers. A few tokens cost one trip to memory and the chain of
// top-k rounds; many are bound by the arithmetic of the scores.
#include "moe/router.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <class Routing, int kThreads, class Arguments = RouterArguments>
__global__ void __launch_bounds__(kThreads) top2_sum_gate(Arguments arguments, i64 tokens) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  Routing::prefetch_tables(arguments);
  const i64 token = global_thread_index() / kWarpSize;
  if (token < tokens) Routing::route(arguments, token, true);
}
