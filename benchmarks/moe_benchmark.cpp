// Times moe::route_and_expand against the four operations that it replaces, each replayed as a graph.
#include <cstdio>
#include <cukiln/ops/moe.hpp>
#include <cukiln/ops/quant.hpp>
#include <cukiln/testing/operation_case.hpp>
#include <cukiln/timer.hpp>

namespace {

using namespace cukiln;

constexpr std::int64_t kExperts = 256;
constexpr std::int64_t kHidden = 7168;

void compare(Runtime& runtime, Timer& timer, std::int64_t tokens, std::int64_t alignment, bool zero_padding,
             L2State l2) {
  const kit::Operation& op = kit::find_operation("moe.route_and_expand");
  const testing::HostCase inputs(
      op.name(),
      detail::concat("use_tma_aligned_col_major_sf=true num_tokens=", tokens, " alignment=", alignment));
  testing::DeviceCase device(runtime, inputs);
  const auto view = [&](const char* name) { return device.call().list(op.tensor(name).index)[0]; };
  const moe::RoutedTokens routed{
      view("topk_idx"),
      view("topk_weights"),
      {view("pos_to_expert"), view("pos_to_token"), view("pos_to_token_topk"), view("token_topk_to_pos"),
       view("expert_start"), view("expert_end"), view("num_tokens_per_expert")},
      view("out"),
      view("out_sf")};
  const moe::RouteAndExpandOptions options{.router = {.num_topk = 8, .num_topk_groups = 4, .num_groups = 8},
                                           .alignment = alignment,
                                           .use_tma_aligned_col_major_sf = true,
                                           .zero_padding = zero_padding};
  const testing::DeviceTensor codes(DType::e4m3, {tokens, kHidden});
  const testing::DeviceTensor scales(DType::f32, {tokens, kHidden / 128});
  const DeviceBuffer scratch(moe::workspace_bytes(kExperts));
  const Workspace workspace{scratch.data(), scratch.size()};

  const auto fused = [&](Stream stream) {
    moe::route_and_expand(runtime, stream, view("x"), view("logits"), view("bias"), options, routed,
                          workspace);
  };
  const auto separate = [&](Stream stream) {
    // The cast goes first, so that the three dependent launches follow one another.
    quant::per_token_cast(runtime, stream, view("x"), {}, codes.view(), scales.view());
    moe::top2_sum_gate(runtime, stream, view("logits"), view("bias"), options.router, routed.topk_idx,
                       routed.topk_weights);
    moe::get_fused_mapping(runtime, stream, routed.topk_idx, {kExperts, alignment}, routed.maps, workspace);
    moe::expand_to_fused_with_sf(runtime, stream, codes.view(), scales.view(), routed.maps.token_topk_to_pos,
                                 routed.maps.pos_to_expert, {.use_tma_aligned_col_major_sf = true},
                                 routed.out, routed.out_sf);
  };
  const std::vector<Timing> times = timer.time_interleaved(
      {{.run = fused}, {.run = separate}}, {.use_graph = true, .l2 = l2, .warmup_runs = 3, .samples = 31});
  const double ratio = times[1].median_us / times[0].median_us;
  std::printf("%6ld %9ld %7s %7s %8zu %8.2f %8.2f %6.2fx\n", tokens, alignment,
              zero_padding ? "zeroed" : "left", name_of(l2), times[0].parts.size(), times[0].median_us,
              times[1].median_us, ratio);
  std::fflush(stdout);
}

}  // namespace

int main() try {
  Runtime runtime;
  Timer timer(runtime);
  std::printf("%s; 256 experts, K = 8, hidden 7168; medians in us; the target is 1.5x\n",
              device_of().name.c_str());
  std::printf("tokens alignment padding      L2 launches    fused separate  ratio\n");
  for (const L2State l2 : {L2State::written, L2State::warm}) {
    for (std::int64_t tokens = 1; tokens <= 256; tokens *= 2) compare(runtime, timer, tokens, 1, true, l2);
  }
  for (const bool zero_padding : {true, false}) {
    for (const std::int64_t tokens : {1, 16, 256})
      compare(runtime, timer, tokens, 16, zero_padding, L2State::written);
  }
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
