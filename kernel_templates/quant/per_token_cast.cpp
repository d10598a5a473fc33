#include <algorithm>

#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {
namespace {

class PerTokenCast final : public ThreeWayCast {
 public:
  PerTokenCast()
      : ThreeWayCast("quant.per_token_cast",
                     "Quantises or requantises with one scale per run of columns of a row",
                     {DType::bf16, DType::f16, DType::f32, DType::e4m3, DType::i8}) {}

  Field<std::int64_t> num_per_channels =
      option<std::int64_t>("num_per_channels", "Columns that share a scale");
  InputScales x_sf = input_scales();
  Field<BlockSize> x_block_size = option<BlockSize>("x_block_size", "The block of x_sf").optional();
  Field<std::int64_t> block_threads = tunable("block_threads", "Threads in a block", {128, 256, 512});

  void infer(Call& call) const override {
    CastOperation::infer(call);
    x_sf.infer(call);
  }

  void derive(Values& values) const override {
    if (!values.has(num_per_channels))
      values.set(num_per_channels, values[fmt] == e5m6 ? values[hidden] : 128);
  }

  void layout(Layouts& layouts) const override {
    state_tensors(layouts, block_of(1, layouts[num_per_channels]));
    x_sf.state(layouts, layouts.extent(num_tokens), layouts[hidden], if_set(layouts.values, x_block_size));
  }

  void prepare(Plan& plan) const override {
    const std::int64_t columns = plan[hidden];
    const std::int64_t group = plan[num_per_channels];
    check_group(plan, group);
    check_options(plan);
    require(plan[fmt] != e5m6 || group == columns, "num_per_channels is ", group, "; e5m6 needs hidden (",
            columns, ")");
    require(is_quantised(plan[dtype]) == plan.values().has(x_block_size), "dtype is ", plan[dtype],
            "; expected x_sf and x_block_size with e4m3 or i8 (e2m1), and neither with bf16, f16 or f32");
    if (plan[precomputed_sf]) return prepare_with_scales(plan, plan[fmt], block_of(1, group));

    const std::string quantiser = device_type("RowQuantiser", output_type(storage_of(plan[fmt]), columns),
                                              group, plan[scales.round], plan[scales.packed], !plan[sf_only]);
    patches(plan).list(plan, [&](Patches::Variant variant) {
      const std::string elements = input_type(plan[dtype], columns, variant.is_aligned());
      plan.add(variant.id, "quant/per_token_cast.cu",
               takes_rows(plan.values()) ? "per_row_cast" : "per_token_cast",
               x_sf.source_type(plan.values(), elements, if_set(plan.values(), x_block_size)), quantiser,
               variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[precomputed_sf]) return bind_with_scales(call, launches, call[sf], call[out]);
    const std::int64_t rows = call[num_tokens];
    const auto variant = Patches::choose(launches, rows, alignment_of(call[x]) >= 16);
    launches.add(variant.id,
                 takes_rows(call.values) ? LaunchConfig{.grid = rows, .block = variant.patch.threads}
                                         : variant.patch.launch(rows, call[hidden]),
                 SourceArgument(call[x], call[x_sf.tensor]),
                 QuantiserArgument(call[out], call[out_sf], amax_floor_of(call[fmt])), row_count(rows));
  }

  void reference(const Call& call) const override {
    const auto area = reference::whole(call[num_tokens], call[hidden]);
    const BlockSize block = block_of(1, call[num_per_channels]);
    const reference::Matrix values = reference::dequantised(call[x]);
    if (call[precomputed_sf])
      return reference::quantise_with_scales(area, values, call[sf], block, call[out]);
    const auto input_scale = [&](auto row, auto column) {
      return reference::scale(call[x_sf.tensor], call[x_block_size], row, column);
    };
    reference::Quantiser{call[fmt], block, call[scales.round], {}, input_scale}(area, values, call[out],
                                                                                call[out_sf]);
  }

  std::vector<std::string> examples() const override {
    const std::string packed = " use_tma_aligned_col_major_sf=true round_sf=true use_packed_ue8m0=true";
    return {
        "num_tokens=133 hidden=576",
        "num_tokens=127 hidden=201 dtype=f32 num_per_channels=16 use_tma_aligned_col_major_sf=true",
        "num_tokens=131 hidden=576 dtype=e4m3 x_block_size=32x32 x_sf_layout=packed fmt=e2m1 "
        "num_per_channels=32" +
            packed,
        "num_tokens=130 hidden=320 dtype=i8 x_block_size=128x128 x_sf_layout=col",
        "num_tokens=3 hidden=2568 dtype=f16 fmt=e5m6" + packed,
        "num_tokens=2 hidden=40002 dtype=f32 fmt=e2m1 num_per_channels=40002",
        "num_tokens=5 hidden=70 fmt=e2m1 num_per_channels=64 precomputed_sf=true",
    };
  }

  void run(Runtime& runtime, Stream stream, Call& call, const TensorView& values,
           const PerTokenCastOptions& options) const {
    call.set(x, values);
    call.set(x_sf.tensor, options.x_sf);
    call.set(fmt, options.fmt);
    call.set(num_per_channels, options.num_per_channels);
    call.values.set_if(x_block_size, options.x_block_size);
    scales.set(call, options);
    detail::run(runtime, stream, call);
  }

 private:
  bool takes_rows(const Values& values) const {
    return values[fmt] == e5m6 || !is_lane_group(values[num_per_channels]);
  }

  Patches patches(const Plan& plan) const {
    if (takes_rows(plan.values()))
      return {Patch::of_row(plan[hidden], 8, plan[fmt] == e5m6 ? 4 : 2), Patch::of_row(plan[hidden], 8, 1)};
    const std::int64_t group = plan[num_per_channels];
    const std::int64_t threads = plan.values().get_or(block_threads, 256);
    const Patch few{
        .run = 16, .rows = 1, .across = std::max<std::int64_t>(group / 16, 4), .threads = threads};
    if (!plan[scales.column_major] && !is_quantised(plan[dtype])) return {few};
    // Arithmetic bounds requantising to e2m1, and longer runs share more of it.
    const bool is_long =
        is_quantised(plan[dtype]) && plan[fmt] == e2m1 && group >= 32 && plan[x_block_size][1] % 32 == 0;
    // A tile of several rows fills whole sectors of column-major scales.
    const std::int64_t run = is_long ? 32 : 16;
    return {{.run = run,
             .rows = plan[dtype] == DType::f32 ? 1 : 2,
             .across = 128 / run,
             .down = 8,
             .threads = threads},
            few};
  }
};

const Registration kPerTokenCast = registration<PerTokenCast>();

}  // namespace

void per_token_cast(Runtime& runtime, Stream stream, const TensorView& x, const PerTokenCastOptions& options,
                    const TensorView& out, const TensorView& out_sf) {
  const auto& op = described<PerTokenCast>();
  Call call(op);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  op.run(runtime, stream, call, x, options);
}

void per_token_cast_with_sf_only(Runtime& runtime, Stream stream, const TensorView& x,
                                 const PerTokenCastOptions& options, const TensorView& out_sf) {
  const auto& op = described<PerTokenCast>();
  Call call(op);
  call.set(op.sf_only, true);
  call.set(op.out_sf, out_sf);
  op.run(runtime, stream, call, x, options);
}

void per_token_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                        const TensorView& sf, const PerTokenCastOptions& options,
                                        const TensorView& out) {
  const auto& op = described<PerTokenCast>();
  Call call(op);
  call.set(op.sf, sf);
  call.set(op.out, out);
  op.run(runtime, stream, call, x, options);
}

}  // namespace cukiln::quant
