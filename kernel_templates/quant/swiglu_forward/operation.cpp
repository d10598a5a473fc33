#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

struct SwigluPerToken final : Operation {
  CastInput in{*this, kPlain, 2};
  SwigluInput swiglu{in};
  Field<Format> fmt = only_e4m3(*this);
  Size num_per_channels = integer("num_per_channels", "Columns that share a scale").usual(128);
  ResultScales scales{*this};
  Real sf_clamp_min =
      real("sf_clamp_min", "The least magnitude that a scale is made for").optional().defaults_to(1e-4);

  Tensor pos_to_token_topk =
      input("pos_to_token_topk", "Each row's flat index into topk_weights", DType::i32, {in.num_tokens})
          .optional("weighted");
  Flag weighted = pos_to_token_topk.given();
  Size num_routed_tokens = count("num_routed_tokens", "Rows of topk_weights")
                               .optional()
                               .derived(ceil_div(in.num_tokens, 6), weighted);
  Size num_topk = count("num_topk", "Columns of topk_weights").optional().derived(6, weighted);
  Tensor topk_weights =
      input("topk_weights", "Routing weights", DType::f32, {num_routed_tokens, num_topk}).when(weighted);
  Tensor pos_to_expert =
      input("pos_to_expert", "Rows with a negative entry are neither read nor written", pos_to_token_topk)
          .optional("skips_padding")
          .integers(-1, 31);
  Tensor clamped_count =
      inout("clamped_count", "Grows by the gates above the clamp, and the linear terms above and below it",
            DType::i64, {3})
          .optional("counts_clamped")
          .integers(0, 1000);
  Tensor out = in.result("out", "Quantised values", DType::e4m3).within(swiglu_tolerance(DType::e4m3));
  Tensor out_sf = scales.declare(in.scale_shape({1, num_per_channels}));
  Size block_threads = tunable("block_threads", "Threads in a block", {128, 256, 512}).defaults_to(128);

  SwigluPerToken()
      : Operation("quant.swiglu_forward_and_per_token_cast",
                  "SwiGLU and a routing weight, then quantises to e4m3 by runs of columns") {
    in.hidden.usual(3072);
    const std::string options = "num_per_channels, pos_to_token_topk, topk_weights, pos_to_expert, " +
                                kScaleFlags + ", swiglu_clamp_value, clamped_count, sf_clamp_min";
    cpp("(x, SwigluPerTokenOptions options{" + options + "}, out, out_sf)");
    python("(x, fmt, " + options + "); topk_weights = None if pos_to_token_topk is None else topk_weights");
    const std::string routed = " weighted=true skips_padding=true counts_clamped=true swiglu_clamp_value=0.5";
    examples({"num_tokens=133 hidden=640" + routed,
              "num_tokens=33 hidden=201 dtype=f32 num_per_channels=32 use_tma_aligned_col_major_sf=true "
              "round_sf=true use_packed_ue8m0=true sf_clamp_min=2",
              "num_tokens=131 hidden=1288 dtype=f16 num_per_channels=1288" + routed});
  }

  void infer(Call& call) const override {
    swiglu.infer(call);
    const float least_scale = call.narrow(sf_clamp_min) / 448;
    require(std::isnormal(least_scale) && least_scale > 0, "sf_clamp_min is ", call[sf_clamp_min],
            "; expected 448 times a positive normal f32");
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[in.hidden], group = plan[num_per_channels];
    in.check_group(plan, group);
    scales.check(plan);
    require(plan[swiglu.clamped] || !plan.has(clamped_count), "clamped_count needs swiglu_clamp_value");
    const std::string quantiser = device_type("RowQuantiser", output_type(DType::e4m3, columns), group,
                                              plan[scales.flags.round], scales.storage(plan), true);
    patches(plan).list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id,
               is_lane_group(group) ? "swiglu_forward_and_per_token_cast" : "swiglu_forward_and_per_row_cast",
               device_type("Routed", swiglu.type(plan, variant), plan[weighted], plan.has(pos_to_expert),
                           plan.has(clamped_count)),
               quantiser, variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const int rows = call.narrow(in.num_tokens);
    const auto variant = swiglu.choose(call, launches);
    launches.add(
        variant.id,
        is_lane_group(call[num_per_channels]) ? variant.patch.launch(rows, call[in.hidden])
                                              : LaunchConfig{.grid = rows, .block = variant.patch.threads},
        RoutedData<>{swiglu.source(call), routing_of(call[pos_to_token_topk], call[topk_weights], launches),
                     call.data(pos_to_expert), call.data(clamped_count)},
        QuantiserData<>{matrix_of(call[out]), scales_of(call[out_sf]), call.narrow(sf_clamp_min)}, rows);
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    if (call[weighted]) generate_routing(call[pos_to_token_topk], {}, call[topk_weights], random);
  }

  /// Like the kernel, it leaves skipped rows as they were.
  void reference(const Call& call) const override {
    const reference::Quantiser quantise{e4m3, block_of(1, call[num_per_channels]), call[scales.flags.round],
                                        call.narrow(sf_clamp_min)};
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      if (is_skipped(call, row)) continue;
      const float weight =
          call[weighted] ? routing_weight(call[pos_to_token_topk], call[topk_weights], row) : 1;
      quantise(
          {row, row + 1, 0, call[in.hidden]},
          [&](i64, i64 column) { return swiglu.activation(call, row, column) * weight; }, call[out],
          call[out_sf]);
      if (call.has(clamped_count)) count_clamped(call, row);
    }
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return tensor.index == out_sf.index() && !values[scales.flags.round]
               ? swiglu_tolerance(DType::f32)
               : Operation::tolerance(values, tensor);
  }

  Cost cost(const Call& call) const override {
    Cost total = Operation::cost(call);
    const i64 row_bytes = call[in.hidden] * (2 * size_of(call[in.dtype]) + 1) + 4 * call[out_sf].shape[1];
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      if (is_skipped(call, row)) total.bytes -= static_cast<double>(row_bytes);
    }
    return total;
  }

  Patches patches(const Plan& plan) const {
    const i64 group = plan[num_per_channels];
    if (!is_lane_group(group))
      return {Patch::of_row(plan[in.hidden], 8, 2), Patch::of_row(plan[in.hidden], 8, 1)};
    const i64 threads = plan[block_threads];
    const auto patch = [&](i64 run, i64 rows) {
      return Patch{.run = run, .rows = rows, .across = std::max<i64>(group / run, 4), .threads = threads};
    };
    // Counting ends with a barrier and an atomic addition, which a second row shares.
    return {patch(32 / size_of(plan[in.dtype]), plan.has(clamped_count) ? 2 : 1), patch(8, 1)};
  }

  bool is_skipped(const Call& call, i64 row) const {
    return call.has(pos_to_expert) && call.elements(pos_to_expert).get(row) < 0;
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
  }
};

const Registered<SwigluPerToken> kSwigluPerToken;

}  // namespace
}  // namespace cukiln::quant
