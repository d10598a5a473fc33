#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct PerTokenCast final : Operation {
  CastInput in{*this, {DType::bf16, DType::f16, DType::f32, DType::e4m3, DType::i8, DType::e2m1}};
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale: 16, 32, 64, 128 or the whole row");
  ThreeWayResults to{in, {1, num_per_channels}};
  Field<BlockSize> x_block_size = option<BlockSize>("x_block_size", "The block of x_sf").optional();
  InputScales x_sf{in, in.num_tokens, x_block_size, is_set(x_block_size)};
  Rounding rounding{*this};
  Size block_threads = tunable("block_threads", "Threads in a block", {128, 256, 512}).defaults_to(256);

  PerTokenCast()
      : Operation("quant.per_token_cast",
                  "Quantises or requantises with one scale per run of columns of a row") {
    num_per_channels.derived(choose(equal(to.fmt, e5m6), in.hidden, 128));
    to.sign("PerTokenCastOptions options{fmt, num_per_channels = 128, " + kScaleFlags +
                ", x_sf, x_block_size, sf_clamp_min, stochastic_rounding, seed}",
            "x+x_sf, fmt, num_per_channels, ", "x_block_size, " + kScaleFlags);
    python("*_to_e5m6(x, num_per_channels, " + kScaleFlags +
           ") -> out, out_sf; fmt = 'e5m6'; sf = None; sf_only = None");
    const std::string packed = " use_tma_aligned_col_major_sf=true round_sf=true use_packed_ue8m0=true";
    examples({"num_tokens=133 hidden=576",
              "num_tokens=133 hidden=584 fmt=e2m1 num_per_channels=32 round_sf=true use_packed_ue8m0=true "
              "sf_clamp_min=1.5",
              "num_tokens=35 hidden=208 fmt=e2m1 num_per_channels=16 sf_dtype=e4m3 "
              "use_tma_aligned_col_major_sf=true stochastic_rounding=true seed=7",
              "num_tokens=9 hidden=1000 dtype=f32 num_per_channels=1000 stochastic_rounding=true",
              "num_tokens=9 hidden=72 num_per_channels=16 sf_dtype=e4m3 precomputed_sf=true",
              "num_tokens=127 hidden=201 dtype=f32 num_per_channels=16 use_tma_aligned_col_major_sf=true",
              "num_tokens=131 hidden=576 dtype=e4m3 x_block_size=32x32 x_sf_layout=packed fmt=e2m1 "
              "num_per_channels=32" +
                  packed,
              "num_tokens=130 hidden=320 dtype=i8 x_block_size=128x128 x_sf_layout=col",
              "num_tokens=3 hidden=2568 dtype=f16 fmt=e5m6" + packed,
              "num_tokens=2 hidden=40002 dtype=f32 fmt=e2m1 num_per_channels=40002",
              "num_tokens=5 hidden=70 fmt=e2m1 num_per_channels=64 precomputed_sf=true",
              "num_tokens=131 hidden=288 dtype=e2m1 x_block_size=1x32 x_sf_layout=ue8m0 fmt=e2m1 "
              "out_dtype=e2m1 num_per_channels=16 round_sf=true sf_dtype=ue8m0"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    x_sf.infer(call);
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[in.hidden], group = plan[num_per_channels];
    in.check_group(plan, group);
    require(plan[to.fmt] != e5m6 || group == columns, "num_per_channels is ", group, "; e5m6 needs hidden (",
            columns, ")");
    require(is_quantised(plan[in.dtype]) == plan.has(x_block_size), "dtype is ", plan[in.dtype],
            "; expected x_sf and x_block_size with e4m3 or i8 (e2m1), and neither with bf16, f16 or f32");
    require(!plan[rounding.is_stochastic] || (plan[to.fmt] != e5m6 && columns % 4 == 0 && !plan.has(to.sf)),
            "stochastic_rounding needs e4m3 or e2m1, a multiple of 4 columns, and no given sf");
    if (!to.prepare(plan)) return;
    const std::string quantiser = device_type("RowQuantiser", output_type(storage_of(plan[to.fmt]), columns),
                                              group, plan[to.scales.flags.round], to.scales.storage(plan),
                                              !plan[to.sf_only], plan[rounding.is_stochastic]);
    patches(plan).list(plan, [&](Patches::Variant variant) {
      plan.add(
          variant.id, takes_rows(plan) ? "per_row_cast" : "per_token_cast",
          x_sf.source_type(plan, in.type(plan, variant, plan[to.fmt] == e2m1 && !is_fp4(plan[in.dtype]))),
          quantiser, variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call.has(to.sf)) return in.bind_with_scales(call, launches, to.sf, to.out);
    const int rows = call.narrow(in.num_tokens);
    const auto variant = in.choose(call, launches);
    launches.add(variant.id,
                 takes_rows(call) ? LaunchConfig{.grid = rows, .block = variant.patch.threads}
                                  : variant.patch.launch(rows, call[in.hidden]),
                 x_sf.source(call),
                 QuantiserData<>{matrix_of(call[to.out]), scales_of(call[to.out_sf]), to.amax_floor(call),
                                 static_cast<u32>(call[rounding.seed])},
                 rows);
  }

  void reference(const Call& call) const override {
    to.reference(call, x_sf.scales(call), rounding.seed_of(call));
  }

  bool takes_rows(const Values& values) const {
    return values[to.fmt] == e5m6 || !is_lane_group(values[num_per_channels]);
  }

  Patches patches(const Plan& plan) const {
    const DType dtype = plan[in.dtype];
    if (takes_rows(plan))
      return {Patch::of_row(plan[in.hidden], 8,
                            plan[to.fmt] == e5m6 || (plan[to.fmt] == e2m1 && dtype != DType::f32) ? 4 : 2),
              Patch::of_row(plan[in.hidden], 8, 1)};
    const i64 group = plan[num_per_channels], threads = plan[block_threads];
    const Patch few{.run = 16, .rows = 1, .across = std::max<i64>(group / 16, 4), .threads = threads};
    if (!plan[to.scales.flags.column_major] && !is_quantised(dtype)) return {few};
    // Arithmetic bounds requantising to e2m1, and longer runs share more of it.
    const bool is_long =
        is_quantised(dtype) && plan[to.fmt] == e2m1 && group >= 32 && plan[x_block_size][1] % 32 == 0;
    // A tile of several rows fills whole sectors of column-major scales.
    const i64 run = is_long ? 32 : 16;
    return {
        {.run = run, .rows = dtype == DType::f32 ? 1 : 2, .across = 128 / run, .down = 8, .threads = threads},
        few};
  }
};

struct CastAndCastBack final : Operation {
  CastInput in{*this, kPlain, 1, true};
  Field<Format> fmt = option<Format>("fmt", "The format to pass through").one_of({e4m3, e2m1}).usual(e4m3);
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale").one_of({16, 32, 64, 128}).usual(128);
  Flag round_sf = round_flag(*this);
  Flag use_e4m3_sf = flag("use_e4m3_sf", "Round scales to e4m3");
  AmaxFloor floor{*this};

  CastAndCastBack()
      : Operation("quant.per_token_cast_and_cast_back",
                  "Replaces each value by what per_token_cast and cast_back would make of it") {
    python("(x, fmt, num_per_channels, round_sf, use_e4m3_sf)");
    examples({"num_tokens=133 hidden=576",
              "num_tokens=35 hidden=201 dtype=f32 fmt=e2m1 num_per_channels=16 use_e4m3_sf=true",
              "num_tokens=35 hidden=264 fmt=e2m1 num_per_channels=32 round_sf=true"});
  }

  DType scale_dtype(const Values& values) const { return values[use_e4m3_sf] ? DType::e4m3 : DType::f32; }

  void prepare(Plan& plan) const override {
    require(!plan[round_sf] || !plan[use_e4m3_sf],
            "round_sf was given with use_e4m3_sf; expected one of them");
    const i64 group = plan[num_per_channels], run = 32 / size_of(plan[in.dtype]);
    Patches{{.run = run, .rows = 1, .across = std::max<i64>(group / run, 4), .threads = 256}}.list(
        plan, [&](Patches::Variant variant) {
          plan.add(variant.id, "per_token_cast_and_cast_back", in.type(plan, variant),
                   format_type(storage_of(plan[fmt])), variant.patch.type(plan[in.hidden]), group,
                   plan[round_sf], storage_name(scale_dtype(plan)));
        });
  }

  void bind(const Call& call, Launches& launches) const override {
    in.launch(call, launches, in.choose(call, launches), matrix_of(call[in.x]),
              floor(call, call[fmt], scale_dtype(call)));
  }

  void reference(const Call& call) const override {
    const i64 rows = call[in.num_tokens], columns = call[in.hidden];
    std::vector<float> code_room(rows * columns), scale_room(rows * columns);
    const TensorView codes(code_room.data(), storage_of(call[fmt]), {rows, columns}),
        scales(scale_room.data(), scale_dtype(call), {rows, columns});
    const BlockSize block = block_of(1, call[num_per_channels]);
    reference::Quantiser{call[fmt], block, call[round_sf], floor(call, call[fmt], scale_dtype(call))}(
        in.area(call), reference::dequantised(call[in.x]), codes, scales);
    const reference::Matrix value = reference::dequantised(codes, scales, block);
    in.area(call).for_each(
        [&](i64 row, i64 column) { call.elements(in.x).set(value(row, column), row, column); });
  }
};

const Registered<PerTokenCast> kPerTokenCast;
const Registered<CastAndCastBack> kCastAndCastBack;

}  // namespace
}  // namespace cukiln::quant
