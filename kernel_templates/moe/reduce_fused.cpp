#include <cmath>

#include "moe/positions.hpp"

namespace cukiln::moe {
namespace {

class ReduceFused final : public PositionsOperation {
 public:
  ReduceFused()
      : PositionsOperation("moe.reduce_fused", "Forms the weighted sum of each token's expert rows") {
    couple_rows();
    dtype.one_of({DType::bf16, DType::f32, DType::f16, DType::e4m3});
  }

  TensorField topk_weights =
      input("topk_weights", "A factor for each slot, f32 (num_tokens, num_topk)").optional();
  TensorField x_sf = input("x_sf", "A factor for each row, f32 (num_expanded_tokens)").optional();
  TensorField sf = input("sf", "A factor for an e4m3 result, f32 (1)").optional();

  Field<DType> fp8_format =
      option<DType>("fp8_format", "The dtype of out, if not that of x").optional().one_of({DType::e4m3});
  Field<bool> has_topk_weights = presence("has_topk_weights", topk_weights).usual(true);
  Field<bool> has_x_sf = presence("has_x_sf", x_sf);
  Field<bool> has_sf = presence("has_sf", sf);
  Size lane_words = tunable("lane_words", "16-byte words of a row that a lane should sum", {2, 4});
  Size rows_in_flight = tunable("rows_in_flight", "Rows that a warp reads at once", {1, 2});

  void infer(Call& call) const override {
    PositionsOperation::infer(call);
    call.set(capacity, call[x].shape[0]);
  }

  void layout(Layouts& layouts) const override {
    PositionsOperation::layout(layouts);
    const Extent tokens = layouts.extent(num_tokens);
    layouts.set(x, layouts[dtype], {layouts.extent(capacity), layouts[hidden]}).any_row_stride();
    if (layouts[has_topk_weights])
      layouts.set(topk_weights, DType::f32, {tokens, layouts[num_topk]}).any_row_stride();
    if (layouts[has_x_sf]) layouts.set(x_sf, DType::f32, {layouts.extent(capacity)});
    if (layouts[has_sf]) layouts.set(sf, DType::f32, {1});
    layouts.set(out, out_dtype(layouts.values), {tokens, layouts[hidden]}).any_row_stride();
  }

  void prepare(Plan& plan) const override {
    require(!plan[has_sf] || plan.values().has(fp8_format), "sf needs fp8_format e4m3");
    Geometry geometry{.run = widest_run(plan[hidden], std::min(16 / size_of(plan[dtype]), 8))};
    const auto add = [&](Variant variant, std::int64_t run, std::int64_t unroll, std::int64_t batch) {
      geometry.pieces[variant] = ceil_div(plan[hidden] / run, unroll * kWarp);
      plan.add(variant, "moe/reduce_fused.cu", "reduce_fused", plan[dtype], out_dtype(plan.values()),
               plan[hidden], plan[num_topk], run, unroll, std::min(plan[num_topk], batch), kThreads);
    };
    add(kAligned, geometry.run,
        words_per_lane(plan[hidden] / geometry.run, plan.values().get_or(lane_words, 4)),
        plan.values().get_or(rows_in_flight, 1));
    // Few tokens cannot fill the GPU, so each warp takes less of a row and reads all its slots at once.
    add(kFewTokens, geometry.run, 1, 9);
    add(kUnaligned, 1, 4, 2);
    plan.keep(geometry);
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& geometry = launches.plan().kept<Geometry>();
    const auto holds_runs = [&](const TensorView& view) {
      return alignment_of(view) >= geometry.run * size_of(view.dtype);
    };
    const bool is_few =
        call[num_tokens] * geometry.pieces[kFewTokens] <= std::int64_t{32} * launches.sm_count();
    const int variant = !holds_runs(call[x]) || !holds_runs(call[out]) ? kUnaligned
                        : is_few                                       ? kFewTokens
                                                                       : kAligned;
    launches.add(variant, launch_of_warps(call[num_tokens] * geometry.pieces[variant], kThreads),
                 ReduceArguments{
                     .x = call[x].data,
                     .x_stride = call[x].strides[0],
                     .x_sf = data_of<float>(call[x_sf]),
                     .topk_weights = slots_of<const float>(call[topk_weights]),
                     .token_topk_to_pos = slots_of<const int>(call[token_topk_to_pos]),
                     .sf = data_of<float>(call[sf]),
                     .out = call[out].data,
                     .out_stride = call[out].strides[0],
                     .faults = faults_of(call, launches),
                     .tokens = static_cast<int>(call[num_tokens]),
                     .capacity = static_cast<int>(call[capacity]),
                 });
  }

  void reference(const Call& call) const override {
    const auto factor_of = [&](const TensorField& field, auto... index) {
      return call.has(field) ? host::Elements(call[field]).get(index...) : 1.0F;
    };
    const host::Elements rows(call[x]);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      std::vector<float> sums(call[hidden]);
      for (std::int64_t k = 0; k < call[num_topk]; ++k) {
        const std::int64_t row = row_of(call, token, k);
        if (row < 0) continue;
        const float factor = factor_of(topk_weights, token, k) * factor_of(x_sf, row);
        for (std::size_t h = 0; h < sums.size(); ++h) sums[h] = std::fma(rows.get(row, h), factor, sums[h]);
      }
      for (std::size_t h = 0; h < sums.size(); ++h)
        host::Elements(call[out]).set(sums[h] * factor_of(sf, 0), token, h);
    }
  }

  Cost cost(const Call& call) const override {
    std::int64_t rows = 0;
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) rows += valid_slots(call, token);
    const std::int64_t row_bytes = call[hidden] * size_of(call[dtype]) + (call.has(x_sf) ? 4 : 0);
    const std::int64_t slot_bytes = 4 * (call[token_topk_to_pos].numel() + call[topk_weights].numel());
    return {.bytes = static_cast<double>(rows * row_bytes + slot_bytes +
                                         call[out].numel() * size_of(call[out].dtype)),
            .flops = static_cast<double>(2 * rows * call[hidden])};
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=400 num_topk=6 hidden=2568 num_expanded_tokens=600",
        "num_tokens=1100 num_topk=9 hidden=512 dtype=f32 fp8_format=e4m3 has_sf=true has_x_sf=true "
        "num_expanded_tokens=130 has_status=true",
        "num_tokens=3 num_topk=40 hidden=77 dtype=f16 has_topk_weights=false",
    };
  }

 private:
  enum Variant { kAligned, kFewTokens, kUnaligned };
  static constexpr std::int64_t kThreads = 128;

  struct Geometry {
    std::int64_t run;
    std::array<std::int64_t, 3> pieces;
  };

  DType out_dtype(const Values& values) const { return values.get_or(fp8_format, values[dtype]); }
};

const Registration kReduceFused = registration<ReduceFused>();

}  // namespace

void reduce_fused(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& token_topk_to_pos,
                  const ReduceOptions& options, const TensorView& out, const TensorView& status) {
  const auto& op = described<ReduceFused>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.token_topk_to_pos, token_topk_to_pos);
  call.set(op.topk_weights, options.topk_weights);
  call.set(op.x_sf, options.x_sf);
  call.set(op.sf, options.sf);
  if (out.dtype == DType::e4m3) call.set(op.fp8_format, DType::e4m3);
  call.set(op.out, out);
  call.set(op.status, status);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
