#include "common/quantiser_reference.hpp"
#include "common/scales.hpp"
#include "moe/fused_maps.hpp"
#include "moe/router.hpp"

namespace cukiln::moe {
namespace {

struct RouteAndExpand final : Operation {
  enum Variant { kWhole, kRoute, kPlaceAndExpand, kRouteAndCount, kPlace, kExpand };
  static constexpr i64 kThreads = 512, kExpandThreads = 256, kWarpColumns = 16 * kWarp;

  Routing routing{*this};
  BufferMaps buffer{
      routing.status, routing.num_tokens, routing.slots, {"local experts", [this](const Values& values) {
                                                            return routing.local_experts(values);
                                                          }}};
  Size hidden = size("hidden", "Columns of x").at_most(1 << 26).usual(7168);
  Type dtype = dtypes("dtype", "The dtype of x", {DType::bf16, DType::f32});
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale").one_of({16, 32, 64, 128}).defaults_to(128);
  ScaleFlags scales{*this};
  Flag zero_padding =
      flag("zero_padding", "False leaves the padding rows of out and out_sf unwritten", true).per_call();
  Size one_launch_tokens =
      tunable("one_launch_tokens", "The most tokens for one launch", {0, 8, 16}).defaults_to(16);
  Size two_launch_tokens =
      tunable("two_launch_tokens", "The most tokens for two launches", {0, 256, 512, 1024}).defaults_to(512);
  Tensor x = input("x", "Activations", dtype, {routing.num_tokens, hidden}).any_row_stride();
  Tensor out = output("out", "The buffer", DType::e4m3, {buffer.capacity, hidden}).aligned(16);
  Tensor out_sf = with_scale_layouts(
      output("out_sf", "Its scales", DType::f32, {buffer.capacity, ceil_div(hidden, num_per_channels)}),
      scales.column_major, scales.packed);

  RouteAndExpand()
      : Operation("moe.route_and_expand", "Routes tokens and quantises them into the expert-major buffer") {
    routing.num_groups.usual(8), routing.num_topk_groups.usual(4);
    cpp("(x, logits, bias, RouteAndExpandOptions options{RouterOptions router, alignment, layout, "
        "num_per_channels, " +
        kScaleFlags +
        ", zero_padding}, RoutedTokens routed{topk_idx, topk_weights, FusedMaps maps, out, out_sf}, "
        "workspace, status = {})");
    cpp("allocate_routed_tokens(x, logits, RouteAndExpandOptions options, capacity: num_expanded_tokens, "
        "allocate) -> RoutedTokens");
    python(
        "_*(x, logits, bias, num_topk, num_expanded_tokens, *, scoring_func); scoring_func = "
        "str(scoring_func).lower()");
    const std::string small =
        " hidden=200 dtype=f32 num_per_channels=32 num_routed_experts=24 num_topk=3 num_groups=0 "
        "num_topk_groups=0 "
        "use_shared_as_routed=true num_shared_experts=1 num_replicas=5 num_ep_ranks=4 num_tp_ranks=2 "
        "has_mask=true "
        "has_fix_routing_mask=true has_unmapped_topk_idx=true has_status=true alignment=8 round_sf=true "
        "use_tma_aligned_col_major_sf=true use_packed_ue8m0=true";
    examples({"num_tokens=5 hidden=1152",
              "num_tokens=40 hidden=1152 layout=masked num_expanded_tokens=1024 zero_padding=false",
              "num_tokens=600" + small, "num_tokens=11 num_expanded_tokens=50" + small});
  }

  void infer(Call& call) const override { routing.ranks.check(call); }
  void derive(Values& values) const override { buffer.derive(values); }

  void prepare(Plan& plan) const override {
    const std::string router = routing.type(plan);
    const i64 experts = routing.local_experts(plan);
    require(experts <= kMaxExperts, "with their replicas there are ", experts, " experts; expected at most ",
            kMaxExperts);
    scales.check(plan);
    require(!plan[scales.packed] || plan[scales.column_major],
            "use_packed_ue8m0 needs use_tma_aligned_col_major_sf");
    const std::string run = device_type("TokenRun", plan[dtype], plan[hidden], plan[num_per_channels],
                                        plan[scales.round], plan[scales.packed]);
    plan.add(kWhole, "place_and_expand", router, run, experts, plan[buffer.alignment], true, kThreads);
    plan.add(kRoute, {"top2_sum_gate", "../top2_sum_gate/kernel.cu"}, router, Routing::kThreads);
    plan.add(kPlaceAndExpand, "place_and_expand", router, run, experts, plan[buffer.alignment], false,
             kThreads);
    plan.add(kRouteAndCount, "route_and_count", router, experts, kThreads);
    buffer.add_placing(plan, kPlace);
    plan.add(kExpand, "cast_and_expand", run, routing.slots(plan), kExpandThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 tokens = call[routing.num_tokens];
    const RouterArguments router = routing.arguments(call, launches);
    const MapArguments maps = buffer.arguments(call, launches);
    const bool is_one_launch = tokens <= launches.plan()[one_launch_tokens];
    if (!is_one_launch && tokens > launches.plan()[two_launch_tokens])
      return bind_in_three(call, launches, router, maps);
    if (!is_one_launch) launches.add(kRoute, launch_of_warps(tokens, Routing::kThreads), router, tokens);
    const CastArguments cast = cast_arguments(call, kThreads, launches.sm_count());
    launches.add(is_one_launch ? kWhole : kPlaceAndExpand,
                 dependent_launch(expanding_blocks(call, cast, launches.sm_count()), kThreads), router, maps,
                 cast);
  }

  void reference(const Call& call) const override {
    routing.reference(call);
    buffer.reference(call, call[routing.topk_idx]);
    const host::Elements values(call[x]);
    const int* const token_of = data_of<int>(call[buffer.pos_to_token]);
    const quant::reference::Quantiser quantise{
        quant::e4m3, {1, static_cast<std::int32_t>(call[num_per_channels])}, call[scales.round]};
    quantise(
        quant::reference::whole(call[buffer.capacity], call[hidden]),
        [&](auto row, auto column) { return token_of[row] < 0 ? 0 : values.get(token_of[row], column); },
        call[out], call[out_sf]);
    zero_padding_rows(call);
  }

  void erase_unspecified(const Call& call) const override {
    if (!call[zero_padding]) zero_padding_rows(call);
  }

  Cost cost(const Call& call) const override {
    const i64 skipped =
        call[zero_padding] ? 0 : std::max<i64>(call[buffer.capacity] - call[routing.topk_idx].numel(), 0);
    return {.bytes = Operation::cost(call).bytes -
                     static_cast<double>(skipped * (call[hidden] + 4 * call[out_sf].shape[1]))};
  }

  /// Cuts rows into parts that fit a block, and into more while SMs would otherwise idle.
  CastArguments cast_arguments(const Call& call, i64 most_threads, i64 sm_count) const {
    const i64 warps = ceil_div(call[hidden], kWarpColumns);
    const i64 spread = std::min(sm_count / std::max<i64>(call[routing.num_tokens], 1), warps);
    const i64 part_warps = ceil_div(warps, std::max(ceil_div(warps * kWarp, most_threads), spread));
    return {
        .x = call.data(x),
        .x_stride = call[x].strides[0],
        .out = call.data(out),
        .out_sf = call.data(out_sf),
        .sf_row_stride = call[out_sf].strides[0],
        .sf_column_stride = call[out_sf].strides[1],
        .tokens = call.narrow(routing.num_tokens),
        .parts = static_cast<int>(ceil_div(warps, part_warps)),
        .part_threads = static_cast<int>(part_warps * kWarp),
        .zero_padding = call[zero_padding],
    };
  }

  /// A block for each part, or as many as the padding keeps busy.
  i64 expanding_blocks(const Call& call, const CastArguments& cast, i64 sm_count) const {
    const i64 padding = call[buffer.capacity] - call[routing.topk_idx].numel();
    const i64 for_padding = std::clamp<i64>(padding / (cast.zero_padding ? 4 : kThreads), 1, sm_count);
    return std::max(call[routing.num_tokens] * cast.parts, for_padding);
  }

  void bind_in_three(const Call& call, Launches& launches, const RouterArguments& router,
                     const MapArguments& maps) const {
    const i64 tokens = call[routing.num_tokens];
    const i64 experts = routing.local_experts(call);
    // Routing costs more than placing, so it sets the number of blocks.
    const i64 blocks =
        std::min<i64>({ceil_div(tokens, kThreads / kWarp), launches.sm_count(), kMaxCountingBlocks});
    Chunks chunks = chunks_of(tokens * routing.slots(call), blocks, routing.slots(call));
    chunks.table = launches.workspace<int>(blocks * experts * 4);
    launches.add(kRouteAndCount, dependent_launch(blocks, kThreads), router, chunks);
    launches.add(kPlace, dependent_launch(blocks, BufferMaps::placing_threads(experts)),
                 slots_of<const i64>(call[routing.topk_idx]), chunks, maps, /*ids_are_ready=*/false,
                 /*mark_tail=*/true);
    const CastArguments cast = cast_arguments(call, kExpandThreads, 0);
    launches.add(kExpand,
                 dependent_launch(expanding_blocks(call, cast, launches.sm_count()), cast.part_threads), maps,
                 cast);
  }

  void zero_padding_rows(const Call& call) const {
    for (i64 row = 0; row < call[buffer.capacity]; ++row) {
      if (data_of<int>(call[buffer.pos_to_expert])[row] >= 0) continue;
      std::fill_n(&call.elements(out).raw<char>(row, 0), call[hidden], 0);
      for (i64 word = 0; word < call[out_sf].shape[1]; ++word) call.elements(out_sf).set(0, row, word);
    }
  }
};

const Registered<RouteAndExpand> kRouteAndExpand;

}  // namespace
}  // namespace cukiln::moe
