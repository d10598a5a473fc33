#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct Cast final : Operation {
  static constexpr std::initializer_list<DType> kTypes = {DType::f32, DType::bf16, DType::f16, DType::e4m3};

  Size elements = count("num_elements", "Elements of x").at_most(i64{1} << 39).usual(8001L * 7168);
  Type dtype = dtypes("dtype", "The dtype of x", kTypes);
  Type out_dtype = option<DType>("out_dtype", "The dtype of out").one_of(kTypes).usual(DType::bf16);
  Rounding rounding{*this};
  Size thread_runs = tunable("thread_runs", "Runs for a thread", {1, 2, 4, 8});
  Tensor x = input("x", "Values", dtype, {elements});
  Tensor out = output("out", "The same values; e4m3 saturates", out_dtype, {elements}).shows(out_dtype);

  Cast() : Operation("quant.cast", "Converts elements with no scale") {
    cpp("(x, CastOptions options{stochastic_rounding, seed}, out)");
    python("_*(x, out_dtype, stochastic_rounding)");
    examples({"num_elements=10007", "num_elements=9001 dtype=e4m3 out_dtype=f32",
              "num_elements=20011 dtype=e4m3 out_dtype=e4m3",
              "num_elements=9002 stochastic_rounding=true seed=3",
              "num_elements=20003 dtype=bf16 out_dtype=e4m3 stochastic_rounding=true"});
  }

  void prepare(Plan& plan) const override {
    require(!plan[rounding.is_stochastic] || plan[out_dtype] == DType::bf16 || plan[out_dtype] == DType::e4m3,
            "stochastic_rounding is to ", plan[out_dtype], "; expected bf16 or e4m3");
    const i64 run = 16 / std::max(size_of(plan[dtype]), size_of(plan[out_dtype]));
    const i64 runs = plan.get_or(thread_runs, size_of(plan[dtype]) < size_of(plan[out_dtype]) ? 4 : 2);
    plan.keep(run * runs * kThreads);
    for (const bool is_aligned : {false, true})
      plan.add(static_cast<int>(is_aligned), "cast", format_type(plan[dtype]), format_type(plan[out_dtype]),
               plan[rounding.is_stochastic], run, runs, kThreads, is_aligned);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(static_cast<int>(std::min(alignment_of(call[x]), alignment_of(call[out])) >= 16),
                 {.grid = ceil_div(call[elements], launches.kept<i64>()), .block = kThreads}, call.data(x),
                 call.data(out), call[elements], static_cast<u32>(call[rounding.seed]));
  }

  void reference(const Call& call) const override {
    const host::Elements from = call.elements(x), to = call.elements(out);
    for (i64 first = 0; first < call[elements]; first += 4) {
      const i64 valid = std::min<i64>(call[elements] - first, 4);
      std::array<float, 4> four{};
      for (i64 i = 0; i < valid; ++i) four[i] = from.get(first + i);
      if (const auto seed = rounding.seed_of(call))
        four = reference::rounded_at_random(four, call[out_dtype], first / 4, *seed);
      for (i64 i = 0; i < valid; ++i) to.set(four[i], first + i);
    }
  }

  static constexpr i64 kThreads = 256;
};

const Registered<Cast> kCast;

}  // namespace
}  // namespace cukiln::quant
