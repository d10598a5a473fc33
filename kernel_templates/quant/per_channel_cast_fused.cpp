#include <set>

#include "quant/per_channel_operation.hpp"

namespace cukiln::quant {
namespace {

/// `Gathered` in sources.cuh.
struct GatherArgument {
  SourceArgument source;
  void* indices;
  std::int64_t source_rows;
  detail::FaultWords faults;
};

class PerChannelCastFused final : public PerChannelOperation {
 public:
  PerChannelCastFused()
      : PerChannelOperation(
            "quant.per_channel_cast_fused",
            "Dequantises and gathers rows, then quantises each column to e4m3 by groups of rows",
            {DType::bf16, DType::f16, DType::f32, DType::e4m3}) {}

  InputScales x_sf = input_scales();
  TensorField pos_to_token =
      input("pos_to_token", "The row of x that each row takes; zeros if there is none").optional();

  Field<std::int64_t> num_source_tokens =
      count("num_source_tokens", "Rows of x in a gather").at_most(kMaxRows).optional();
  Field<std::int64_t> num_per_channels =
      option<std::int64_t>("num_per_channels", "Columns that share a scale of x_sf")
          .one_of({16, 32, 64, 128})
          .optional();
  Field<bool> gathers = presence("gathers", pos_to_token);

  void infer(Call& call) const override {
    CastOperation::infer(call);
    x_sf.infer(call);
    if (!call[gathers]) return;
    call.set(num_source_tokens, call[num_tokens]);
    call.set(num_tokens, call.ranked(pos_to_token, 1).shape[0]);
  }

  void derive(Values& values) const override {
    if (values[gathers] && !values.has(num_source_tokens))
      values.set(num_source_tokens, ceil_div(values[num_tokens] * 3, 4));
  }

  void layout(Layouts& layouts) const override {
    const Extent source_rows = layouts.extent(layouts[gathers] ? num_source_tokens : num_tokens);
    state_x(layouts, source_rows, layouts[hidden]);
    x_sf.state(layouts, source_rows, layouts[hidden], x_block(layouts.values));
    if (layouts[gathers]) layouts.set(pos_to_token, DType::i32, {layouts.extent(num_tokens)});
    state_results(layouts);
  }

  void prepare(Plan& plan) const override {
    require(is_quantised(plan[dtype]) == plan.values().has(num_per_channels), "dtype is ", plan[dtype],
            "; expected x_sf and num_per_channels with e4m3, and neither with bf16, f16 or f32");
    list_variants(
        plan, {many_rows(plan), {.run = 4, .rows = 4, .across = 8, .down = 32}}, [&](bool is_aligned) {
          const std::string elements = input_type(plan[dtype], plan[hidden], is_aligned);
          return device_type("Gathered", x_sf.source_type(plan.values(), elements, x_block(plan.values())),
                             plan[gathers]);
        });
  }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches,
           GatherArgument{SourceArgument(call[x], call[x_sf.tensor]), call[pos_to_token].data,
                          call[num_source_tokens], call[gathers] ? launches.faults() : detail::FaultWords{}},
           alignment_of(call[x]) >= 16);
  }

  void generate(const Call& call, host::Random& random) const override {
    CastOperation::generate(call, random);
    if (!call[gathers]) return;
    // Like routing, this uses every row of x before it repeats one, and leaves some padding.
    const std::int64_t sources = call[num_source_tokens];
    for (std::int64_t row = 0; row < call[num_tokens]; ++row) {
      host::Elements(call[pos_to_token]).raw<std::int32_t>(row) =
          sources == 0 || row % 61 == 60 ? -1 : static_cast<std::int32_t>(row * 7919 % sources);
    }
  }

  void reference(const Call& call) const override {
    const auto value =
        reference::dequantised(call[x], call[x_sf.tensor], block_of(1, call[num_per_channels]));
    quantise_on_host(call, [&](auto row, auto column) {
      const std::int64_t from = source_row(call, row);
      return from < 0 ? 0 : value(from, column);
    });
  }

  detail::Cost cost(const Call& call) const override {
    detail::Cost total = Operation::cost(call);
    std::set<std::int64_t> used;
    for (std::int64_t row = 0; row < call[num_tokens]; ++row) used.insert(source_row(call, row));
    used.erase(-1);
    const std::int64_t row_bytes = call[hidden] * size_of(call[dtype]) + 4 * call[x_sf.tensor].shape[1];
    total.bytes -= static_cast<double>((call[x].shape[0] - std::ssize(used)) * row_bytes);
    return total;
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=272 hidden=2304 gathers=true",
        "num_tokens=161 hidden=128 dtype=e4m3 num_per_channels=128 round_sf=true",
        "num_tokens=144 hidden=208 dtype=e4m3 num_per_channels=32 x_sf_layout=packed num_per_tokens=64 "
        "gathers=true",
    };
  }

 private:
  bool transposes(const Values& /*values*/) const override { return false; }

  std::optional<BlockSize> x_block(const Values& values) const {
    return values.has(num_per_channels) ? std::optional(block_of(1, values[num_per_channels])) : std::nullopt;
  }

  Patch many_rows(const Plan& plan) const {
    const std::int64_t run = 16 / size_of(plan[dtype]);
    if (!plan[gathers]) return {.run = std::min<std::int64_t>(run, 8), .rows = 8, .across = 16, .down = 16};
    // A gather may read a row several times. Within a band one tile wide, all reads but the first hit L2.
    Patch patch{.run = run, .rows = 8, .across = run == 16 ? 16 : 32, .down = 16};
    const std::int64_t tiles = ceil_div(plan[hidden], patch.run * patch.across);
    if (tiles <= 65535) patch.bands = tiles;
    return patch;
  }

  std::int64_t source_row(const Call& call, std::int64_t row) const {
    if (!call[gathers]) return row;
    const std::int64_t from = host::Elements(call[pos_to_token]).raw<std::int32_t>(row);
    return from >= 0 && from < call[num_source_tokens] ? from : -1;
  }
};

const Registration kPerChannelCastFused = registration<PerChannelCastFused>();

}  // namespace

void per_channel_cast_fused(Runtime& runtime, Stream stream, const TensorView& x,
                            const PerChannelCastFusedOptions& options, const TensorView& out,
                            const TensorView& out_sf) {
  const auto& op = described<PerChannelCastFused>();
  Call call(op);
  call.set(op.x_sf.tensor, options.x_sf);
  call.values.set_if(op.num_per_channels, options.num_per_channels);
  call.set(op.pos_to_token, options.pos_to_token);
  op.run(runtime, stream, call, x, options, out, out_sf);
}

}  // namespace cukiln::quant
