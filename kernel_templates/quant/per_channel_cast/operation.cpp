#include <set>
#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

/// The results of these operations, which differ in their source.
struct ChannelResults {
  ChannelResults(const CastInput& input, Formula when_transposed)
      : in(input), transposes(std::move(when_transposed)) {}

  const CastInput& in;
  Formula transposes;
  Field<Format> fmt = only_e4m3(in.op);
  Size num_per_tokens =
      in.op.integer("num_per_tokens", "Rows that share a scale").one_of({32, 64, 128}).usual(128);
  Flag round_sf = round_flag(in.op);
  Flag packed = packed_flag(in.op);
  AmaxFloor floor{in.op};
  Tensor out = in.op
                   .output("out", "Quantised values", DType::e4m3,
                           {choose(transposes, in.hidden, in.num_tokens.usual(8064)),
                            choose(transposes, in.num_tokens, in.hidden)})
                   .aligned(16);
  Tensor out_sf = in.op
                      .output("out_sf", "Scales, which are never transposed", DType::f32,
                              in.scale_shape({num_per_tokens, 1}))
                      .any_row_stride()
                      .or_when(packed, DType::i32, in.scale_shape({4 * num_per_tokens, 1}))
                      .any_row_stride();

  /// `source_type(variant)` names the source.
  template <class SourceType>
  void list(Plan& plan, const Patches& patches, SourceType source_type) const {
    in.op.require(!plan[packed] || plan[round_sf], "use_packed_ue8m0 needs round_sf");
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "per_channel_cast", source_type(variant),
               output_type(DType::e4m3, plan[in.hidden]), variant.patch.type(plan[in.hidden]),
               plan[num_per_tokens], plan[round_sf], transposes(plan) != 0,
               plan[packed] ? "ScaleStorage::packed_rows" : "ScaleStorage::f32");
    });
  }

  template <class Source>
  void launch(const Call& call, Launches& launches, Patches::Variant variant, const Source& source) const {
    in.launch(call, launches, variant, source, matrix_of(call[out]), scales_of(call[out_sf]), floor(call));
  }

  void reference(const Call& call, const reference::Matrix& value) const {
    TensorView codes = call[out];
    if (transposes(call) != 0) std::swap(codes.strides[0], codes.strides[1]);
    reference::Quantiser{e4m3,        block_of(call[num_per_tokens], 1), call[round_sf], floor(call), {}, {},
                         call[packed]}(in.area(call), value, codes, call[out_sf]);
  }
};

constexpr Patch kFewChannelRows{.run = 4, .rows = 4, .across = 8, .down = 32};

template <bool kTransposes>
struct PerChannelCast final : Operation {
  CastInput in{*this, kPlain};
  ChannelResults to{in, kTransposes};

  PerChannelCast()
      : Operation(kTransposes ? "quant.per_channel_cast_and_transpose" : "quant.per_channel_cast",
                  kTransposes ? "Quantises each column to e4m3 by groups of rows, and transposes the data"
                              : "Quantises each column to e4m3 by groups of rows") {
    cpp("(x, PerChannelCastOptions options{num_per_tokens, round_sf, use_packed_ue8m0, sf_clamp_min}, out, "
        "out_sf)");
    python("(x, fmt, num_per_tokens, round_sf)");
    examples({"num_tokens=272 hidden=576",
              "num_tokens=161 hidden=72 num_per_tokens=32 round_sf=true use_packed_ue8m0=true sf_clamp_min=2",
              "num_tokens=161 hidden=201 dtype=f32 num_per_tokens=32 round_sf=true"});
  }

  void prepare(Plan& plan) const override {
    to.list(plan,
            {{.run = 16 / size_of(plan[in.dtype]), .rows = 8, .across = 16, .down = 16}, kFewChannelRows},
            [&](Patches::Variant variant) { return in.type(plan, variant); });
  }
  void bind(const Call& call, Launches& launches) const override {
    to.launch(call, launches, in.choose(call, launches), matrix_of(call[in.x]));
  }
  void reference(const Call& call) const override { to.reference(call, reference::dequantised(call[in.x])); }
};

struct PerChannelCastFused final : Operation {
  CastInput in{*this, {DType::bf16, DType::f16, DType::f32, DType::e4m3}};
  ChannelResults to{in, false};
  Tensor pos_to_token = input("pos_to_token", "The row of x that each row takes; zeros if there is none",
                              DType::i32, {in.num_tokens})
                            .optional("gathers");
  Size num_source_tokens = count("num_source_tokens", "Rows of x in a gather")
                               .at_most(kMaxRows)
                               .optional()
                               .derived(ceil_div(in.num_tokens * 3, 4), pos_to_token.given());
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale of x_sf").one_of({16, 32, 64, 128}).optional();
  InputScales x_sf{in,
                   choose(pos_to_token.given(), num_source_tokens, in.num_tokens),
                   {1, num_per_channels},
                   is_set(num_per_channels)};

  PerChannelCastFused()
      : Operation("quant.per_channel_cast_fused",
                  "Dequantises and gathers rows, then quantises each column to e4m3 by groups of rows") {
    in.x.or_when(pos_to_token.given(), in.dtype, {num_source_tokens, in.hidden}).any_row_stride();
    cpp("(x, PerChannelCastFusedOptions options{num_per_tokens, round_sf, x_sf, num_per_channels, "
        "pos_to_token, use_packed_ue8m0, sf_clamp_min}, out, out_sf)");
    python("(x+x_sf, fmt, num_per_tokens, round_sf, num_per_channels, pos_to_token)");
    examples({"num_tokens=272 hidden=2304 gathers=true",
              "num_tokens=161 hidden=128 dtype=e4m3 num_per_channels=128 round_sf=true",
              "num_tokens=144 hidden=208 dtype=e4m3 num_per_channels=32 x_sf_layout=packed num_per_tokens=64 "
              "gathers=true"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    x_sf.infer(call);
    call.set(in.dtype, call[in.x].dtype);
    call.set(call.has(pos_to_token) ? num_source_tokens : in.num_tokens, call[in.x].shape[0]);
  }

  void prepare(Plan& plan) const override {
    require(is_quantised(plan[in.dtype]) == plan.has(num_per_channels), "dtype is ", plan[in.dtype],
            "; expected x_sf and num_per_channels with e4m3, and neither with bf16, f16 or f32");
    to.list(plan, {many_rows(plan), kFewChannelRows}, [&](Patches::Variant variant) {
      return device_type("Gathered", x_sf.source_type(plan, in.type(plan, variant)), plan.has(pos_to_token));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    to.launch(call, launches, in.choose(call, launches),
              GatherData<>{x_sf.source(call), call.data(pos_to_token), call[num_source_tokens],
                           call.has(pos_to_token) ? launches.faults() : FaultSink{}});
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    // Like routing, this uses every row of x before it repeats one, and leaves some padding.
    const i64 sources = call[num_source_tokens];
    for (i64 row = 0; row < call[pos_to_token].numel(); ++row)
      call.elements(pos_to_token).raw<int>(row) =
          sources == 0 || row % 61 == 60 ? -1 : static_cast<int>(row * 7919 % sources);
  }

  void reference(const Call& call) const override {
    const auto value = x_sf.dequantised(call);
    to.reference(call, [&](i64 row, i64 column) {
      return source_row(call, row) < 0 ? 0 : value(source_row(call, row), column);
    });
  }

  Cost cost(const Call& call) const override {
    std::set<i64> used;
    for (i64 row = 0; row < call[in.num_tokens]; ++row) used.insert(source_row(call, row));
    used.erase(-1);
    const i64 row_bytes = call[in.hidden] * size_of(call[in.dtype]) + 4 * call[x_sf.tensor].shape[1];
    return {Operation::cost(call).bytes -
            static_cast<double>((call[in.x].shape[0] - std::ssize(used)) * row_bytes)};
  }

  Patch many_rows(const Plan& plan) const {
    const i64 run = 16 / size_of(plan[in.dtype]);
    if (!plan.has(pos_to_token)) return {.run = std::min<i64>(run, 8), .rows = 8, .across = 16, .down = 16};
    // A gather may read a row several times. Within a band one tile wide, all reads but the first hit L2.
    Patch patch{.run = run, .rows = 8, .across = run == 16 ? 16 : 32, .down = 16};
    const i64 tiles = ceil_div(plan[in.hidden], patch.run * patch.across);
    if (tiles <= 65535) patch.bands = tiles;
    return patch;
  }

  i64 source_row(const Call& call, i64 row) const {
    if (!call.has(pos_to_token)) return row;
    const i64 from = call.elements(pos_to_token).raw<std::int32_t>(row);
    return from >= 0 && from < call[num_source_tokens] ? from : -1;
  }
};

struct SwigluPerChannel final : Operation {
  CastInput in{*this, kPlain, 2};
  SwigluInput swiglu{in};
  Flag without_transpose = flag("without_transpose", "Leave out as (num_tokens, hidden)");
  ChannelResults to{in, !without_transpose};

  SwigluPerChannel()
      : Operation("quant.swiglu_forward_and_per_channel_cast_and_transpose",
                  "SwiGLU, then quantises each column to e4m3 by groups of rows, and transposes the data") {
    const std::string options = "num_per_tokens, round_sf, without_transpose, swiglu_clamp_value";
    cpp("(x, SwigluPerChannelOptions options{" + options + ", use_packed_ue8m0, sf_clamp_min}, out, out_sf)");
    python("(x, fmt, " + options + ")");
    examples({"num_tokens=272 hidden=576",
              "num_tokens=161 hidden=201 dtype=f16 num_per_tokens=32 round_sf=true without_transpose=true "
              "swiglu_clamp_value=0.5"});
  }

  void infer(Call& call) const override { swiglu.infer(call); }

  void prepare(Plan& plan) const override {
    // Short tiles spread the arithmetic evenly, but a transposed one should still write 64 bytes together.
    const i64 tile_rows = std::max<i64>(plan[to.num_per_tokens], plan[without_transpose] ? 32 : 64);
    to.list(plan,
            {{.run = 16 / size_of(plan[in.dtype]),
              .rows = 4,
              .across = plan[without_transpose] ? 16 : 8,
              .down = tile_rows / 4},
             {.run = 4, .rows = 2, .across = 8, .down = 64}},
            [&](Patches::Variant variant) { return swiglu.type(plan, variant, true); });
  }

  void bind(const Call& call, Launches& launches) const override {
    to.launch(call, launches, swiglu.choose(call, launches), swiglu.source(call));
  }

  void reference(const Call& call) const override {
    to.reference(call, [&](i64 row, i64 column) {
      return host::round_to(call[in.dtype], swiglu.activation(call, row, column));
    });
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    if (tensor.index == to.out.index()) return swiglu_tolerance(DType::e4m3);
    if (values[to.packed]) return {};
    // A scale is as coarse as the rounded activation that it comes from.
    return swiglu_tolerance(values[in.dtype] == DType::f32 ? DType::f32 : DType::bf16);
  }
};

const Registered<PerChannelCast<false>> kPerChannelCast;
const Registered<PerChannelCast<true>> kPerChannelCastAndTranspose;
const Registered<PerChannelCastFused> kPerChannelCastFused;
const Registered<SwigluPerChannel> kSwigluPerChannel;

}  // namespace
}  // namespace cukiln::quant
