#include "moe/positions.hpp"

namespace cukiln::moe {
namespace {

struct ReduceFused final : Operation {
  enum Variant { kAligned, kFewTokens, kUnaligned };
  static constexpr i64 kThreads = 128;
  struct Geometry {
    i64 run;
    std::array<i64, 3> pieces;
  };

  Positions at{*this, true};
  Type fp8_format =
      option<DType>("fp8_format", "The dtype of out, if not that of x").optional().one_of({DType::e4m3});
  Formula out_dtype = or_else(fp8_format, at.dtype);
  Tensor out = output("out", "The sums", out_dtype, {at.num_tokens, at.hidden}).any_row_stride();
  Tensor topk_weights =
      input("topk_weights", "A factor for each slot", DType::f32, {at.num_tokens, at.num_topk})
          .any_row_stride()
          .optional()
          .usually_given();
  Tensor x_sf = input("x_sf", "A factor for each row", DType::f32, {at.capacity}).optional();
  Tensor sf = input("sf", "A factor for an e4m3 result", DType::f32, {1}).optional();
  Size lane_words =
      tunable("lane_words", "16-byte words of a row that a lane should sum", {2, 4}).defaults_to(4);
  Size rows_in_flight = tunable("rows_in_flight", "Rows that a warp reads at once", {1, 2}).defaults_to(1);

  ReduceFused() : Operation("moe.reduce_fused", "Forms the weighted sum of each token's expert rows") {
    couple_rows();
    at.dtype.one_of({DType::bf16, DType::f32, DType::f16, DType::e4m3});
    cpp("(x, token_topk_to_pos, ReduceOptions options{topk_weights, x_sf, sf}, out, status = {});"
        "fp8_format = out.dtype == DType::e4m3 ? std::optional(out.dtype) : std::nullopt");
    python("(x+x_sf, topk_weights, token_topk_to_pos, fp8_format, sf, out); fp8_format = fp8_format or None");
    examples({"num_tokens=400 num_topk=6 hidden=2568 num_expanded_tokens=600",
              "num_tokens=1100 num_topk=9 hidden=512 dtype=f32 fp8_format=e4m3 has_sf=true has_x_sf=true "
              "num_expanded_tokens=130 has_status=true",
              "num_tokens=3 num_topk=40 hidden=77 dtype=f16 has_topk_weights=false"});
  }

  void prepare(Plan& plan) const override {
    require(!plan.has(sf) || plan.has(fp8_format), "sf needs fp8_format e4m3");
    Geometry geometry{.run = widest_run(plan[at.hidden], std::min(16 / size_of(plan[at.dtype]), 8))};
    const auto add = [&](Variant variant, i64 run, i64 unroll, i64 batch) {
      geometry.pieces[variant] = ceil_div(plan[at.hidden] / run, unroll * kWarp);
      plan.add(variant, "reduce_fused", plan[at.dtype], from_bits<DType>(out_dtype(plan)), plan[at.hidden],
               plan[at.num_topk], run, unroll, std::min(plan[at.num_topk], batch), kThreads);
    };
    add(kAligned, geometry.run, words_per_lane(plan[at.hidden] / geometry.run, plan[lane_words]),
        plan[rows_in_flight]);
    // Few tokens cannot fill the GPU, so each warp takes less of a row and reads all its slots at once.
    add(kFewTokens, geometry.run, 1, 9);
    add(kUnaligned, 1, 4, 2);
    plan.keep(geometry);
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& geometry = launches.kept<Geometry>();
    const auto holds_runs = [&](const TensorView& view) {
      return alignment_of(view) >= geometry.run * size_of(view.dtype);
    };
    const bool is_few = call[at.num_tokens] * geometry.pieces[kFewTokens] <= i64{32} * launches.sm_count();
    const int variant = !holds_runs(call[at.x]) || !holds_runs(call[out]) ? kUnaligned
                        : is_few                                          ? kFewTokens
                                                                          : kAligned;
    launches.add(variant, launch_of_warps(call[at.num_tokens] * geometry.pieces[variant], kThreads),
                 ReduceArguments{
                     .x = call.data(at.x),
                     .x_stride = call[at.x].strides[0],
                     .x_sf = call.data(x_sf),
                     .topk_weights = slots_of<const float>(call[topk_weights]),
                     .token_topk_to_pos = slots_of<const int>(call[at.table]),
                     .sf = call.data(sf),
                     .out = call.data(out),
                     .out_stride = call[out].strides[0],
                     .faults = at.status.sink(call, launches),
                     .tokens = call.narrow(at.num_tokens),
                     .capacity = call.narrow(at.capacity),
                 });
  }

  void reference(const Call& call) const override {
    const auto factor_of = [&](const Tensor& field, auto... index) {
      return call.has(field) ? call.elements(field).get(index...) : 1.0F;
    };
    const host::Elements rows(call[at.x]);
    for (i64 token = 0; token < call[at.num_tokens]; ++token) {
      std::vector<float> sums(call[at.hidden]);
      for (i64 k = 0; k < call[at.num_topk]; ++k) {
        const i64 row = at.row_of(call, token, k);
        if (row < 0) continue;
        const float factor = factor_of(topk_weights, token, k) * factor_of(x_sf, row);
        for (std::size_t h = 0; h < sums.size(); ++h) sums[h] = std::fma(rows.get(row, h), factor, sums[h]);
      }
      for (std::size_t h = 0; h < sums.size(); ++h)
        call.elements(out).set(sums[h] * factor_of(sf, 0), token, h);
    }
  }

  Cost cost(const Call& call) const override {
    i64 rows = 0;
    for (i64 token = 0; token < call[at.num_tokens]; ++token) rows += at.valid_slots(call, token);
    const i64 row_bytes = call[at.hidden] * size_of(call[at.dtype]) + (call.has(x_sf) ? 4 : 0);
    const i64 slot_bytes = 4 * (call[at.table].numel() + call[topk_weights].numel());
    return {.bytes = static_cast<double>(rows * row_bytes + slot_bytes +
                                         call[out].numel() * size_of(call[out].dtype)),
            .flops = static_cast<double>(2 * rows * call[at.hidden])};
  }
};

const Registered<ReduceFused> kReduceFused;

}  // namespace
}  // namespace cukiln::moe
