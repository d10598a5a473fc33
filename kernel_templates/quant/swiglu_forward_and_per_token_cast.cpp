#include <algorithm>
#include <cmath>

#include "quant/reference.hpp"
#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

/// `Routed` in the kernel's file.
struct RoutedArgument {
  SwigluArgument activation;
  RoutingArgument routing;
  void* pos_to_expert;
  void* clamped_count;
};

class SwigluPerToken final : public WithSwiglu<CastOperation> {
 public:
  SwigluPerToken()
      : WithSwiglu("quant.swiglu_forward_and_per_token_cast",
                   "SwiGLU and a routing weight, then quantises to e4m3 by runs of columns",
                   {DType::bf16, DType::f16, DType::f32}) {
    hidden.usual(3072);
  }

  TensorField pos_to_token_topk =
      input("pos_to_token_topk", "Each row's flat index into topk_weights").optional();
  TensorField topk_weights = input("topk_weights", "Routing weights").optional();
  TensorField pos_to_expert = input("pos_to_expert", "Rows with a negative entry are skipped").optional();
  TensorField clamped_count =
      inout("clamped_count", "Gates above the clamp; linear terms above it; below it").optional();
  TensorField out = output("out", "e4m3 values");
  TensorField out_sf = output("out_sf", "Scales");

  Field<std::int64_t> num_routed_tokens = count("num_routed_tokens", "Rows of topk_weights").optional();
  Field<std::int64_t> num_topk = count("num_topk", "Columns of topk_weights").optional();
  Field<std::int64_t> num_per_channels =
      option<std::int64_t>("num_per_channels", "Columns that share a scale").usual(128);
  ScaleOptions scales = scale_options();
  Field<double> sf_clamp_min =
      option<double>("sf_clamp_min", "The least magnitude that a scale is made for").defaults_to(1e-4);
  Field<bool> weighted = presence("weighted", pos_to_token_topk);
  Field<bool> skips = presence("skips_padding", pos_to_expert);
  Field<bool> counts = presence("counts_clamped", clamped_count);
  Field<std::int64_t> block_threads = tunable("block_threads", "Threads in a block", {128, 256, 512});

  void infer(Call& call) const override {
    WithSwiglu::infer(call);
    const auto least_scale = static_cast<float>(call[sf_clamp_min]) / 448;
    require(std::isnormal(least_scale) && least_scale > 0, "sf_clamp_min is ", call[sf_clamp_min],
            "; expected 448 times a positive normal f32");
    if (!call[weighted]) return;
    call.set(num_routed_tokens, call.ranked(topk_weights, 2).shape[0]);
    call.set(num_topk, call[topk_weights].shape[1]);
  }

  void derive(Values& values) const override {
    WithSwiglu::derive(values);
    if (!values[weighted]) return;
    values.set(num_topk, values.get_or(num_topk, 6));
    values.set(num_routed_tokens, values.get_or(num_routed_tokens, ceil_div(values[num_tokens], 6)));
  }

  void layout(Layouts& layouts) const override {
    const Extent rows = layouts.extent(num_tokens);
    state_x(layouts, rows, 2 * layouts[hidden]);
    if (layouts[weighted]) {
      layouts.set(pos_to_token_topk, DType::i32, {rows});
      layouts.set(topk_weights, DType::f32, {layouts.extent(num_routed_tokens), layouts.extent(num_topk)});
    }
    if (layouts[skips]) layouts.set(pos_to_expert, DType::i32, {rows});
    if (layouts[counts]) layouts.set(clamped_count, DType::i64, {3});
    state_result(layouts, out, DType::e4m3);
    set_scales(layouts, out_sf, scales.layout(layouts.values), rows, layouts[hidden],
               block_of(1, layouts[num_per_channels]));
  }

  void prepare(Plan& plan) const override {
    const std::int64_t columns = plan[hidden];
    const std::int64_t group = plan[num_per_channels];
    check_group(plan, group);
    check_scales(plan, scales);
    require(plan[clamped] || !plan[counts], "clamped_count needs swiglu_clamp_value");
    const std::string quantiser = device_type("RowQuantiser", output_type(DType::e4m3, columns), group,
                                              plan[scales.round], plan[scales.packed], true);
    patches(plan).list(plan, [&](Patches::Variant variant) {
      const std::string activation =
          SwigluArgument::type(plan[dtype], columns, variant.is_aligned(), plan[clamped]);
      plan.add(variant.id, "quant/swiglu_forward_and_per_token_cast.cu",
               is_lane_group(group) ? "swiglu_forward_and_per_token_cast" : "swiglu_forward_and_per_row_cast",
               device_type("Routed", activation, plan[weighted], plan[skips], plan[counts]), quantiser,
               variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t rows = call[num_tokens];
    const auto variant = Patches::choose(launches, rows, SwigluArgument::is_aligned(call[x]));
    const RoutedArgument source{SwigluArgument(call[x], limit(call).value_or(0)),
                                RoutingArgument(call[pos_to_token_topk], call[topk_weights], launches),
                                call[pos_to_expert].data, call[clamped_count].data};
    launches.add(variant.id,
                 is_lane_group(call[num_per_channels])
                     ? variant.patch.launch(rows, call[hidden])
                     : LaunchConfig{.grid = rows, .block = variant.patch.threads},
                 source, QuantiserArgument(call[out], call[out_sf], static_cast<float>(call[sf_clamp_min])),
                 row_count(rows));
  }

  void generate(const Call& call, host::Random& random) const override {
    CastOperation::generate(call, random);
    if (call[weighted]) generate_routing(call[pos_to_token_topk], {}, call[topk_weights], random);
    if (call[skips]) random.fill_integers(call[pos_to_expert], -1, 31);
    if (call[counts]) random.fill_integers(call[clamped_count], 0, 1000);
  }

  /// Like the kernel, it leaves skipped rows as they were.
  void reference(const Call& call) const override {
    const host::Elements given(call[x]);
    const reference::Quantiser quantise{e4m3, block_of(1, call[num_per_channels]), call[scales.round],
                                        static_cast<float>(call[sf_clamp_min])};
    for (std::int64_t row = 0; row < call[num_tokens]; ++row) {
      if (is_skipped(call, row)) continue;
      const float weight =
          call[weighted] ? routing_weight(call[pos_to_token_topk], call[topk_weights], row) : 1;
      const auto value = [&](auto, auto column) {
        return SwigluTerms(given.get(row, column), given.get(row, call[hidden] + column), limit(call))
                   .activation *
               weight;
      };
      quantise({row, row + 1, 0, call[hidden]}, value, call[out], call[out_sf]);
      if (call[counts]) count_clamped(call, row);
    }
  }

  host::Tolerance tolerance(const Values& values, const detail::TensorInfo& tensor) const override {
    if (tensor.index == out.index()) return swiglu_tolerance(DType::e4m3);
    return tensor.index == out_sf.index() && !values[scales.round] ? swiglu_tolerance(DType::f32)
                                                                   : host::Tolerance{};
  }

  detail::Cost cost(const Call& call) const override {
    detail::Cost total = Operation::cost(call);
    const std::int64_t row_bytes = call[hidden] * (2 * size_of(call[dtype]) + 1) + 4 * call[out_sf].shape[1];
    for (std::int64_t row = 0; row < call[num_tokens]; ++row) {
      if (is_skipped(call, row)) total.bytes -= static_cast<double>(row_bytes);
    }
    return total;
  }

  std::vector<std::string> examples() const override {
    const std::string routed = " weighted=true skips_padding=true counts_clamped=true swiglu_clamp_value=0.5";
    return {
        "num_tokens=133 hidden=640" + routed,
        "num_tokens=33 hidden=201 dtype=f32 num_per_channels=32 use_tma_aligned_col_major_sf=true "
        "round_sf=true use_packed_ue8m0=true sf_clamp_min=2",
        "num_tokens=131 hidden=1288 dtype=f16 num_per_channels=1288" + routed,
    };
  }

 private:
  Patches patches(const Plan& plan) const {
    const std::int64_t group = plan[num_per_channels];
    if (!is_lane_group(group)) return {Patch::of_row(plan[hidden], 8, 2), Patch::of_row(plan[hidden], 8, 1)};
    const std::int64_t threads = plan.values().get_or(block_threads, 128);
    const auto patch = [&](std::int64_t run, std::int64_t rows) {
      return Patch{
          .run = run, .rows = rows, .across = std::max<std::int64_t>(group / run, 4), .threads = threads};
    };
    // Counting ends with a barrier and an atomic addition, which a second row shares.
    return {patch(32 / size_of(plan[dtype]), plan[counts] ? 2 : 1), patch(8, 1)};
  }

  bool is_skipped(const Call& call, std::int64_t row) const {
    return call[skips] && host::Elements(call[pos_to_expert]).get(row) < 0;
  }

  void count_clamped(const Call& call, std::int64_t row) const {
    const host::Elements given(call[x]);
    const auto bound = static_cast<float>(call[clamp_value]);
    auto* totals = static_cast<std::int64_t*>(call[clamped_count].data);
    for (std::int64_t column = 0; column < call[hidden]; ++column) {
      totals[0] += given.get(row, column) > bound;
      totals[1] += given.get(row, call[hidden] + column) > bound;
      totals[2] += given.get(row, call[hidden] + column) < -bound;
    }
  }
};

const Registration kSwigluPerToken = registration<SwigluPerToken>();

}  // namespace

void swiglu_forward_and_per_token_cast(Runtime& runtime, Stream stream, const TensorView& x,
                                       const SwigluPerTokenOptions& options, const TensorView& out,
                                       const TensorView& out_sf) {
  const auto& op = described<SwigluPerToken>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.num_per_channels, options.num_per_channels);
  call.set(op.pos_to_token_topk, options.pos_to_token_topk);
  call.set(op.topk_weights, options.topk_weights);
  call.set(op.pos_to_expert, options.pos_to_expert);
  op.scales.set(call, options);
  call.values.set_if(op.clamp_value, options.swiglu_clamp_value);
  call.set(op.clamped_count, options.clamped_count);
  call.values.set_if(op.sf_clamp_min, options.sf_clamp_min);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  detail::run(runtime, stream, call);
}

}  // namespace cukiln::quant
