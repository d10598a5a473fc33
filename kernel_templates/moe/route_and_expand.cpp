#include "moe/fused_maps.hpp"
#include "moe/router.hpp"
#include "quant/reference.hpp"

namespace cukiln::moe {
namespace {

class RouteAndExpand final : public WithFusedMaps<RouterOperation> {
 public:
  RouteAndExpand()
      : WithFusedMaps("moe.route_and_expand",
                      "Routes tokens and quantises them into the expert-major buffer") {
    couple_rows();
    num_groups.usual(8);
    num_topk_groups.usual(4);
  }

  TensorField x = input("x", "Activations, (num_tokens, hidden)");
  TensorField out = output("out", "The buffer, e4m3 (num_expanded_tokens, hidden)");
  TensorField out_sf = output("out_sf", "Its scales");

  Size hidden = size("hidden", "Columns of x").at_most(1 << 26).usual(7168);
  Field<DType> dtype =
      inferred<DType>("dtype", "The dtype of x").one_of({DType::bf16, DType::f32}).usual(DType::bf16);
  Size num_per_channels = option<std::int64_t>("num_per_channels", "Columns that share a scale")
                              .one_of({16, 32, 64, 128})
                              .defaults_to(128);
  Field<bool> column_major = flag("use_tma_aligned_col_major_sf", "Store scales column-major");
  Field<bool> round_sf = flag("round_sf", "Round scales up to powers of two");
  Field<bool> packed = flag("use_packed_ue8m0", "Store scales as exponent bytes, four to a word");
  Field<bool> zero_padding =
      option<bool>("zero_padding", "False leaves the padding rows of out and out_sf unwritten")
          .per_call()
          .defaults_to(true);
  Size one_launch_tokens = tunable("one_launch_tokens", "The most tokens for one launch", {0, 8, 16});
  Size two_launch_tokens =
      tunable("two_launch_tokens", "The most tokens for two launches", {0, 256, 512, 1024});

  void infer(Call& call) const override {
    RouterOperation::infer(call);
    call.set(hidden, call.ranked(x, 2).shape[1]);
    call.set(dtype, call[x].dtype);
  }

  void derive(Values& values) const override {
    derive_capacity(values, values[num_tokens], slots(values), local_experts(values));
  }

  void layout(Layouts& layouts) const override {
    RouterOperation::layout(layouts);
    lay_out_maps(layouts, layouts.extent(num_tokens), slots(layouts.values), local_experts(layouts.values));
    const Extent rows = layouts.extent(capacity);
    const std::int64_t words =
        ceil_div(layouts[hidden], layouts[num_per_channels] * (layouts[packed] ? 4 : 1));
    layouts.set(x, layouts[dtype], {layouts.extent(num_tokens), layouts[hidden]}).any_row_stride();
    layouts.set(out, DType::e4m3, {rows, layouts[hidden]}).aligned(16);
    if (layouts[column_major]) {
      layouts.set(out_sf, layouts[packed] ? DType::i32 : DType::f32, {rows, words}, {1, round_up(rows, 4)})
          .any_stride(1);
    } else {
      layouts.set(out_sf, DType::f32, {rows, words}).any_row_stride();
    }
  }

  void prepare(Plan& plan) const override {
    constexpr const char* kPath = "moe/route_and_expand.cu";
    const std::string router = router_type(plan.values());
    const std::int64_t experts = local_experts(plan.values());
    require(experts <= kMaxExperts, "with their replicas there are ", experts, " experts; expected at most ",
            kMaxExperts);
    require(!plan[packed] || (plan[column_major] && plan[round_sf]),
            "use_packed_ue8m0 needs use_tma_aligned_col_major_sf and round_sf");
    const std::string run =
        concat("TokenRun<", device_type_of(plan[dtype]), ", ", plan[hidden], ", ", plan[num_per_channels],
               ", ", plan[round_sf] ? "true" : "false", ", ", plan[packed] ? "true" : "false", ">");
    plan.add(kWhole, kPath, "place_and_expand", router, run, experts, plan[alignment], true, kThreads);
    plan.add(kRoute, "moe/top2_sum_gate.cu", "top2_sum_gate", router, kRouterThreads);
    plan.add(kPlaceAndExpand, kPath, "place_and_expand", router, run, experts, plan[alignment], false,
             kThreads);
    plan.add(kRouteAndCount, kPath, "route_and_count", router, experts, kThreads);
    add_placing(plan, kPlace, experts, slots(plan.values()));
    plan.add(kExpand, kPath, "cast_and_expand", run, slots(plan.values()), kExpandThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const Values& tuned = launches.plan().values();
    const std::int64_t tokens = call[num_tokens];
    const RouterArguments router = router_arguments(call, launches);
    const MapArguments maps =
        map_arguments(call, launches, tokens * slots(call.values), local_experts(call.values));
    const bool is_one_launch = tokens <= tuned.get_or(one_launch_tokens, 16);
    if (!is_one_launch && tokens > tuned.get_or(two_launch_tokens, 512)) {
      bind_in_three(call, launches, router, maps);
      return;
    }
    if (!is_one_launch) launches.add(kRoute, launch_of_warps(tokens, kRouterThreads), router, tokens);
    const CastArguments cast = cast_arguments(call, kThreads, launches.sm_count());
    launches.add(is_one_launch ? kWhole : kPlaceAndExpand,
                 dependent_launch(expanding_blocks(call, cast, launches.sm_count()), kThreads), router, maps,
                 cast);
  }

  void reference(const Call& call) const override {
    RouterOperation::reference(call);
    reference_maps(call, call[topk_idx]);
    const host::Elements values(call[x]);
    const int* const token_of = data_of<int>(call[pos_to_token]);
    const quant::reference::Quantiser quantise{
        quant::e4m3, {1, static_cast<std::int32_t>(call[num_per_channels])}, call[round_sf]};
    quantise(
        quant::reference::whole(call[capacity], call[hidden]),
        [&](auto row, auto column) { return token_of[row] < 0 ? 0 : values.get(token_of[row], column); },
        call[out], call[out_sf]);
    zero_padding_rows(call);
  }

  void erase_unspecified(const Call& call) const override {
    if (!call[zero_padding]) zero_padding_rows(call);
  }

  Cost cost(const Call& call) const override {
    const std::int64_t skipped =
        call[zero_padding] ? 0 : std::max<std::int64_t>(call[capacity] - call[topk_idx].numel(), 0);
    return {.bytes = Operation::cost(call).bytes -
                     static_cast<double>(skipped * (call[hidden] + 4 * call[out_sf].shape[1]))};
  }

  std::vector<std::string> examples() const override {
    const std::string small =
        " hidden=200 dtype=f32 num_per_channels=32 num_routed_experts=24 num_topk=3 num_groups=0 "
        "num_topk_groups=0 "
        "use_shared_as_routed=true num_shared_experts=1 num_replicas=5 num_ep_ranks=4 num_tp_ranks=2 "
        "has_mask=true "
        "has_fix_routing_mask=true has_unmapped_topk_idx=true has_status=true alignment=8 round_sf=true "
        "use_tma_aligned_col_major_sf=true use_packed_ue8m0=true";
    return {
        "num_tokens=5 hidden=1152",
        "num_tokens=40 hidden=1152 layout=masked num_expanded_tokens=1024 zero_padding=false",
        "num_tokens=600" + small,
        "num_tokens=11 num_expanded_tokens=50" + small,
    };
  }

 private:
  enum Variant { kWhole, kRoute, kPlaceAndExpand, kRouteAndCount, kPlace, kExpand };
  static constexpr std::int64_t kThreads = 512;
  static constexpr std::int64_t kExpandThreads = 256;
  static constexpr std::int64_t kWarpColumns = 16 * kWarp;

  /// Cuts rows into parts that fit a block, and into more while SMs would otherwise idle.
  CastArguments cast_arguments(const Call& call, std::int64_t most_threads, std::int64_t sm_count) const {
    const std::int64_t warps = ceil_div(call[hidden], kWarpColumns);
    const std::int64_t spread = std::min(sm_count / std::max<std::int64_t>(call[num_tokens], 1), warps);
    const std::int64_t part_warps = ceil_div(warps, std::max(ceil_div(warps * kWarp, most_threads), spread));
    return {
        .x = call[x].data,
        .x_stride = call[x].strides[0],
        .out = data_of<std::uint8_t>(call[out]),
        .out_sf = data_of<std::uint32_t>(call[out_sf]),
        .sf_row_stride = call[out_sf].strides[0],
        .sf_column_stride = call[out_sf].strides[1],
        .tokens = static_cast<int>(call[num_tokens]),
        .parts = static_cast<int>(ceil_div(warps, part_warps)),
        .part_threads = static_cast<int>(part_warps * kWarp),
        .zero_padding = call[zero_padding],
    };
  }

  /// A block for each part, or as many as the padding keeps busy.
  std::int64_t expanding_blocks(const Call& call, const CastArguments& cast, std::int64_t sm_count) const {
    const std::int64_t padding = call[capacity] - call[topk_idx].numel();
    const std::int64_t for_padding =
        std::clamp<std::int64_t>(padding / (cast.zero_padding ? 4 : kThreads), 1, sm_count);
    return std::max(call[num_tokens] * cast.parts, for_padding);
  }

  void bind_in_three(const Call& call, Launches& launches, const RouterArguments& router,
                     const MapArguments& maps) const {
    const std::int64_t tokens = call[num_tokens];
    const std::int64_t experts = local_experts(call.values);
    // Routing costs more than placing, so it sets the number of blocks.
    const std::int64_t blocks =
        std::min<std::int64_t>({ceil_div(tokens, kThreads / kWarp), launches.sm_count(), kMaxCountingBlocks});
    Chunks chunks = chunks_of(tokens * slots(call.values), blocks, slots(call.values));
    chunks.table = launches.workspace<int>(blocks * experts * 4);
    launches.add(kRouteAndCount, dependent_launch(blocks, kThreads), router, chunks);
    launches.add(kPlace, dependent_launch(blocks, placing_threads(experts)),
                 slots_of<const std::int64_t>(call[topk_idx]), chunks, maps, /*ids_are_ready=*/false,
                 /*mark_tail=*/true);
    const CastArguments cast = cast_arguments(call, kExpandThreads, 0);
    launches.add(kExpand,
                 dependent_launch(expanding_blocks(call, cast, launches.sm_count()), cast.part_threads), maps,
                 cast);
  }

  void zero_padding_rows(const Call& call) const {
    for (std::int64_t row = 0; row < call[capacity]; ++row) {
      if (data_of<int>(call[pos_to_expert])[row] >= 0) continue;
      std::fill_n(&host::Elements(call[out]).raw<char>(row, 0), call[hidden], 0);
      for (std::int64_t word = 0; word < call[out_sf].shape[1]; ++word)
        host::Elements(call[out_sf]).set(0, row, word);
    }
  }
};

const Registration kRouteAndExpand = registration<RouteAndExpand>();

Call routing_call(const TensorView& x, const TensorView& logits, const RouteAndExpandOptions& options) {
  const auto& op = described<RouteAndExpand>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.logits, logits);
  op.set_options(call, options.router);
  call.set(op.alignment, options.alignment);
  call.set(op.buffer_layout, options.layout);
  call.set(op.num_per_channels, options.num_per_channels);
  call.set(op.column_major, options.use_tma_aligned_col_major_sf);
  call.set(op.round_sf, options.round_sf);
  call.set(op.packed, options.use_packed_ue8m0);
  call.set(op.zero_padding, options.zero_padding);
  return call;
}

}  // namespace

RoutedTokens allocate_routed_tokens(const TensorView& x, const TensorView& logits,
                                    const RouteAndExpandOptions& options, std::int64_t capacity,
                                    const Allocate& allocate) {
  const auto& op = described<RouteAndExpand>();
  Call call = routing_call(x, logits, options);
  call.set(op.capacity, capacity);
  const OutputAllocator output(call, allocate);
  return {output(op.topk_idx), output(op.topk_weights), op.allocate_maps(output), output(op.out),
          output(op.out_sf)};
}

void route_and_expand(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& logits,
                      const TensorView& bias, const RouteAndExpandOptions& options,
                      const RoutedTokens& routed, Workspace workspace, const TensorView& status) {
  const auto& op = described<RouteAndExpand>();
  Call call = routing_call(x, logits, options);
  call.set(op.bias, bias);
  call.set(op.topk_idx, routed.topk_idx);
  call.set(op.topk_weights, routed.topk_weights);
  op.set_maps(call, routed.maps);
  call.set(op.out, routed.out);
  call.set(op.out_sf, routed.out_sf);
  call.set(op.status, status);
  call.workspace = workspace;
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
