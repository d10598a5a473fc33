#include <algorithm>
#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/quant.hpp>

#include "quant/quantiser_reference.hpp"

namespace cukiln::quant {
namespace {

using namespace detail;

/// The host's side of `Scales` in device/quantiser.cuh.
struct ScalesArgument {
  void* words;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

class PerTokenCast final : public Operation {
 public:
  PerTokenCast()
      : Operation("quant.per_token_cast", "Quantises with one scale per run of columns of a row") {}

  TensorField x = input("x", "Values, (num_tokens, hidden)");
  TensorField out = output("out", "Quantised values");
  TensorField out_sf = output("out_sf", "Scales");

  Field<std::int64_t> num_tokens = count("num_tokens", "Rows of x").usual(8001);
  Field<std::int64_t> hidden = size("hidden", "Columns of x").at_most(1 << 26).usual(7168);
  Field<DType> dtype =
      inferred<DType>("dtype", "The dtype of x").one_of({DType::bf16, DType::f32}).usual(DType::bf16);
  Field<Format> fmt = option<Format>("fmt", "The format of out", {"e4m3", "e2m1"}).usual(Format::e4m3);
  Field<std::int64_t> num_per_channels =
      option<std::int64_t>("num_per_channels", "Columns that share a scale").usual(128);
  Field<bool> column_major = flag("use_tma_aligned_col_major_sf", "Store scales column-major");
  Field<bool> round_sf = flag("round_sf", "Round scales up to powers of two");
  Field<bool> packed = flag("use_packed_ue8m0", "Store scales as exponent bytes, four to a word");
  Field<std::int64_t> block_threads = tunable("block_threads", "Threads in a block", {128, 256, 512});

  void infer(Call& call) const override {
    const TensorView& values = call.ranked(x, 2);
    call.set(num_tokens, values.shape[0]);
    call.set(hidden, values.shape[1]);
    call.set(dtype, values.dtype);
  }

  void layout(Layouts& layouts) const override {
    const Extent rows = layouts.extent(num_tokens);
    const std::int64_t columns = layouts[hidden];
    const std::int64_t groups = ceil_div(columns, layouts[num_per_channels]);
    layouts.set(x, layouts[dtype], {rows, columns}).any_row_stride();
    if (layouts[fmt] == Format::e4m3) {
      layouts.set(out, DType::e4m3, {rows, columns}).aligned(16);
    } else {
      layouts.set(out, DType::i8, {rows, columns / 2}).aligned(16);
    }
    if (layouts[packed]) {
      layouts.set(out_sf, DType::i32, {rows, ceil_div(groups, 4)}, {1, round_up(rows, 4)}).any_stride(1);
    } else if (layouts[column_major]) {
      layouts.set(out_sf, DType::f32, {rows, groups}, {1, round_up(rows, 4)}).any_stride(1);
    } else {
      layouts.set(out_sf, DType::f32, {rows, groups}).any_row_stride();
    }
  }

  void prepare(Plan& plan) const override {
    const std::int64_t group = plan[num_per_channels];
    const bool by_lanes = group == 16 || group == 32 || group == 64 || group == 128;
    require(by_lanes || (group == plan[hidden] && group % 64 == 0), "num_per_channels is ", group,
            "; expected 16, 32, 64, 128, or hidden if 64 divides it");
    require(plan[fmt] != Format::e2m1 || plan[hidden] % 2 == 0, "hidden is ", plan[hidden],
            "; e2m1 needs it even");
    require(!plan[packed] || (plan[column_major] && plan[round_sf]),
            "use_packed_ue8m0 needs use_tma_aligned_col_major_sf and round_sf");
    Geometry geometry{plan.values().get_or(block_threads, 256), round_up(plan[hidden], group) / kRun};
    if (!by_lanes) {
      const std::int64_t threads = std::min(round_up(ceil_div(group, 2 * kRun), 32), std::int64_t{512});
      geometry = {threads, threads};
    }
    plan.keep(geometry);
    for (const int variant : {kAligned, kUnaligned}) {
      plan.add(variant, "quant/per_token_cast.cu", by_lanes ? "per_token_cast" : "per_row_cast", plan[dtype],
               plan[fmt] == Format::e4m3 ? "FormatE4m3" : "FormatE2m1", plan[hidden], group, plan[round_sf],
               plan[packed], variant == kAligned ? 16 : size_of(plan[dtype]), geometry.block_threads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& geometry = launches.plan().kept<Geometry>();
    const TensorView& scales = call[out_sf];
    launches.add(alignment_of(call[x]) >= 16 ? kAligned : kUnaligned,
                 {.grid = ceil_div(call[num_tokens] * geometry.threads_per_row, geometry.block_threads),
                  .block = geometry.block_threads},
                 call[x].data, call[x].strides[0], call[out].data,
                 ScalesArgument{scales.data, scales.strides[0], scales.strides[1]}, call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements values(call[x]);
    const QuantiserReference quantise{call[fmt], 1, call[num_per_channels], call[round_sf]};
    quantise(
        call[num_tokens], call[hidden], [&](auto row, auto column) { return values.get(row, column); },
        call[out], call[out_sf]);
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33 hidden=576",
        "num_tokens=127 hidden=200 dtype=f32 num_per_channels=16 use_tma_aligned_col_major_sf=true",
        "num_tokens=129 hidden=70 fmt=e2m1 num_per_channels=64",
        "num_tokens=5 hidden=576 fmt=e2m1 num_per_channels=32 use_tma_aligned_col_major_sf=true "
        "round_sf=true "
        "use_packed_ue8m0=true",
        "num_tokens=3 hidden=2560 num_per_channels=2560 round_sf=true",
        "num_tokens=2 hidden=40000 dtype=f32 fmt=e2m1 num_per_channels=40000",
    };
  }

 private:
  enum Variant { kAligned, kUnaligned };
  static constexpr std::int64_t kRun = 16;

  struct Geometry {
    std::int64_t block_threads;
    std::int64_t threads_per_row;
  };
};

const Registration kPerTokenCast = registration<PerTokenCast>();

void set_options(Values& values, const PerTokenCastOptions& options) {
  const auto& op = described<PerTokenCast>();
  values.set(op.fmt, options.fmt);
  values.set(op.num_per_channels, options.num_per_channels);
  values.set(op.column_major, options.use_tma_aligned_col_major_sf);
  values.set(op.round_sf, options.round_sf);
  values.set(op.packed, options.use_packed_ue8m0);
}

}  // namespace

void per_token_cast(Runtime& runtime, Stream stream, const TensorView& x, const PerTokenCastOptions& options,
                    const TensorView& out, const TensorView& out_sf) {
  const auto& op = described<PerTokenCast>();
  Call call(op);
  set_options(call.values, options);
  call.set(op.x, x);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  run(runtime, stream, call);
}

}  // namespace cukiln::quant
