#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

/// What both forward operations read and count.
struct RoutedSwiglu {
  explicit RoutedSwiglu(Operation& owner) : op(owner) { in.hidden.usual(3072); }

  Operation& op;
  CastInput in{op, kPlain, 2};
  SwigluInput swiglu{in};
  Tensor pos_to_token_topk =
      op.input("pos_to_token_topk", "Each row's flat index into topk_weights", DType::i32, {in.num_tokens})
          .optional("weighted");
  Flag weighted = pos_to_token_topk.given();
  Size num_routed_tokens = op.count("num_routed_tokens", "Rows of topk_weights")
                               .optional()
                               .derived(ceil_div(in.num_tokens, 6), weighted);
  Size num_topk = op.count("num_topk", "Columns of topk_weights").optional().derived(6, weighted);
  Tensor topk_weights =
      op.input("topk_weights", "Routing weights", DType::f32, {num_routed_tokens, num_topk}).when(weighted);
  Tensor pos_to_expert =
      op.input("pos_to_expert", "Rows with a negative entry are neither read nor written", pos_to_token_topk)
          .optional("skips_padding")
          .integers(-1, 31);
  ExpertRows experts{in};
  Size counters = op.count("num_counters", "The length of clamped_count").one_of({3, 4}).defaults_to(3);
  Tensor clamped_count =
      op.inout("clamped_count",
               "Grows by the gates above the clamp, the linear terms above and below it, and all gates",
               DType::i64, {counters})
          .optional("counts_clamped")
          .integers(0, 1000);
  Size block_threads = op.tunable("block_threads", "Threads in a block", {128, 256, 512}).defaults_to(128);

  void infer(Call& call) const {
    swiglu.infer(call);
    experts.check(call);
  }

  std::string type(const Plan& plan, Patches::Variant variant) const {
    op.require(plan[swiglu.clamped] || !plan.has(clamped_count), "clamped_count needs swiglu_clamp_value");
    op.require(!plan[weighted] || !plan.has(experts.weights),
               "pos_to_token_topk was given with row_weights; expected one of them");
    op.require(!plan.has(pos_to_expert) || !plan.has(experts.ends),
               "pos_to_expert was given with psum_num_tokens_per_expert; expected one of them");
    return device_type("Routed", swiglu.type(plan, variant),
                       plan[weighted]              ? "Weighting::by_slot"
                       : plan.has(experts.weights) ? "Weighting::by_row"
                                                   : "Weighting::none",
                       plan.has(pos_to_expert)  ? "Padding::by_expert"
                       : plan.has(experts.ends) ? "Padding::by_ends"
                                                : "Padding::none",
                       plan.has(clamped_count));
  }

  /// `columns` are those that must share a warp.
  Patches patches(const Plan& plan, i64 run, i64 columns) const {
    const auto patch = [&](i64 of, i64 rows) {
      return Patch{
          .run = of, .rows = rows, .across = std::max<i64>(columns / of, 4), .threads = plan[block_threads]};
    };
    // Counting ends with a barrier and an atomic addition, which a second row shares. So it does the wait for
    // the ends.
    return {patch(run, plan.has(clamped_count) || plan.has(experts.ends) ? 2 : 1), patch(8, 1)};
  }

  RoutedData<> source(const Call& call, const Launches& launches) const {
    return {swiglu.source(call),          routing_of(call[pos_to_token_topk], call[topk_weights], launches),
            experts.data(call, launches), call.data(pos_to_expert),
            call.data(clamped_count),     call.narrow(counters)};
  }

  void generate(const Call& call, host::Random& random) const {
    op.Operation::generate(call, random);
    if (call[weighted]) generate_routing(call[pos_to_token_topk], {}, call[topk_weights], random);
  }

  bool is_skipped(const Call& call, i64 row) const {
    return call.has(pos_to_expert) ? call.elements(pos_to_expert).get(row) < 0
                                   : experts.is_padding(call, row);
  }

  /// Calls `write(area, values)` for each live row. Like the kernel, it leaves the others as they were.
  template <class Write>
  void reference(const Call& call, Write write) const {
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      if (is_skipped(call, row)) continue;
      const float weight = call[weighted] ? routing_weight(call[pos_to_token_topk], call[topk_weights], row)
                                          : experts.weight(call, row);
      write(reference::Area{row, row + 1, 0, call[in.hidden]},
            [&](i64, i64 column) { return swiglu.activation(call, row, column) * weight; });
      if (call.has(clamped_count)) count_clamped(call, row);
    }
  }

  void count_clamped(const Call& call, i64 row) const {
    const host::Elements given(call[in.x]);
    const auto bound = call.narrow(swiglu.clamp_value);
    auto* totals = static_cast<i64*>(call.data(clamped_count));
    for (i64 column = 0; column < call[in.hidden]; ++column) {
      totals[0] += given.get(row, column) > bound;
      totals[1] += given.get(row, call[in.hidden] + column) > bound;
      totals[2] += given.get(row, call[in.hidden] + column) < -bound;
    }
    if (call[counters] == 4) totals[3] += call[in.hidden];
  }

  Cost cost(const Call& call) const {
    i64 live = 0;
    for (i64 row = 0; row < call[in.num_tokens]; ++row) live += is_skipped(call, row) ? 0 : 1;
    return {op.Operation::cost(call).bytes * static_cast<double>(live) /
            static_cast<double>(std::max<i64>(call[in.num_tokens], 1))};
  }
};

struct SwigluPerToken final : Operation {
  RoutedSwiglu from{*this};
  const CastInput& in = from.in;
  Field<Format> fmt = only_e4m3(*this);
  Size num_per_channels = integer("num_per_channels", "Columns that share a scale").usual(128);
  ResultScales scales{*this};
  AmaxFloor floor{*this};
  Tensor out = in.result("out", "Quantised values", DType::e4m3).within(swiglu_tolerance(DType::e4m3));
  Tensor out_sf = scales.declare(in.scale_shape({1, num_per_channels}));

  SwigluPerToken()
      : Operation("quant.swiglu_forward_and_per_token_cast",
                  "SwiGLU and a routing weight, then quantises to e4m3 by runs of columns") {
    const std::string options = "num_per_channels, pos_to_token_topk, topk_weights, pos_to_expert, " +
                                kScaleFlags + ", swiglu_clamp_value, clamped_count, sf_clamp_min";
    cpp("(x, SwigluPerTokenOptions options{" + options + ", " + kExpertRows + "}, out, out_sf)");
    python("(x, fmt, " + options + "); topk_weights = None if pos_to_token_topk is None else topk_weights");
    const std::string counted = " counts_clamped=true swiglu_clamp_value=0.5",
                      routed = " weighted=true skips_padding=true" + counted;
    const std::string psum =
        " has_psum=true token_alignment=12 has_row_weights=true routed_scaling_factor=2.5 num_counters=4" +
        counted;
    examples({"num_tokens=133 hidden=640" + routed,
              "num_tokens=33 hidden=201 dtype=f32 num_per_channels=32 use_tma_aligned_col_major_sf=true "
              "round_sf=true use_packed_ue8m0=true sf_clamp_min=2",
              "num_tokens=131 hidden=1288 dtype=f16 num_per_channels=1288" + routed,
              "num_tokens=150 hidden=200 num_per_channels=32" + psum,
              "num_tokens=70 hidden=200 num_per_channels=200" + psum});
  }

  void infer(Call& call) const override {
    from.infer(call);
    floor(call, e4m3, call[scales.dtype]);
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[in.hidden], group = plan[num_per_channels];
    in.check_group(plan, group);
    scales.check(plan);
    const std::string quantiser = device_type("RowQuantiser", output_type(DType::e4m3, columns), group,
                                              plan[scales.flags.round], scales.storage(plan), true);
    const Patches patches = is_lane_group(group)
                                ? from.patches(plan, 32 / size_of(plan[in.dtype]), group)
                                : Patches{Patch::of_row(columns, 8, 2), Patch::of_row(columns, 8, 1)};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, is_lane_group(group) ? "swiglu_forward" : "swiglu_forward_and_per_row_cast",
               from.type(plan, variant), quantiser, variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const int rows = call.narrow(in.num_tokens);
    const auto variant = from.swiglu.choose(call, launches);
    launches.add(
        variant.id,
        is_lane_group(call[num_per_channels]) ? variant.patch.launch(rows, call[in.hidden])
                                              : LaunchConfig{.grid = rows, .block = variant.patch.threads},
        from.source(call, launches),
        QuantiserData<>{matrix_of(call[out]), scales_of(call[out_sf]), floor(call, e4m3, call[scales.dtype])},
        rows);
  }

  void reference(const Call& call) const override {
    const reference::Quantiser quantise{e4m3, block_of(1, call[num_per_channels]), call[scales.flags.round],
                                        floor(call, e4m3, call[scales.dtype])};
    from.reference(call, [&](const reference::Area& row, const reference::Matrix& value) {
      quantise(row, value, call[out], call[out_sf]);
    });
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return tensor.index == out_sf.index() && !values[scales.flags.round]
               ? swiglu_tolerance(scales.stored(values))
               : Operation::tolerance(values, tensor);
  }
  void generate(const Call& call, host::Random& random) const override { from.generate(call, random); }
  Cost cost(const Call& call) const override { return from.cost(call); }
};

struct SwigluForward final : Operation {
  RoutedSwiglu from{*this};
  const CastInput& in = from.in;
  Type out_dtype =
      option<DType>("out_dtype", "The dtype of out; that of x if absent").one_of(kPlain).optional();
  Formula result_dtype = or_else(out_dtype, in.dtype);
  Tensor out = in.result("out", "The weighted activation; rows of padding are not written", result_dtype)
                   .shows(out_dtype);

  SwigluForward() : Operation("quant.swiglu_forward", "SwiGLU and a routing weight") {
    cpp("(x, SwigluOptions options{swiglu_clamp_value, clamped_count, " + kExpertRows +
        ", pos_to_token_topk, topk_weights, pos_to_expert}, out)");
    examples({"num_tokens=133 hidden=640",
              "num_tokens=33 hidden=201 dtype=f16 weighted=true skips_padding=true",
              "num_tokens=150 hidden=72 out_dtype=f32 has_psum=true num_experts=40 token_alignment=4 "
              "has_row_weights=true counts_clamped=true num_counters=4 swiglu_clamp_value=0.5"});
  }

  void infer(Call& call) const override { from.infer(call); }

  void prepare(Plan& plan) const override {
    const auto dtype = from_bits<DType>(result_dtype(plan));
    Patches patches = from.patches(plan, 16 / size_of(dtype), 0);
    patches.many_rows.rows = 2;
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "swiglu_forward", from.type(plan, variant),
               device_type("PlainWriter", output_type(dtype, plan[in.hidden])),
               variant.patch.type(plan[in.hidden]));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    in.launch(call, launches, from.swiglu.choose(call, launches), from.source(call, launches),
              matrix_of(call[out]));
  }

  void reference(const Call& call) const override {
    from.reference(call, [&](const reference::Area& area, const reference::Matrix& value) {
      area.for_each([&](i64 row, i64 column) { call.elements(out).set(value(row, column), row, column); });
    });
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return tensor.index == out.index() ? swiglu_tolerance(from_bits<DType>(result_dtype(values)))
                                       : host::Tolerance{};
  }
  void generate(const Call& call, host::Random& random) const override { from.generate(call, random); }
  Cost cost(const Call& call) const override { return from.cost(call); }
};

const Registered<SwigluPerToken> kSwigluPerToken;
const Registered<SwigluForward> kSwigluForward;

}  // namespace
}  // namespace cukiln::quant
