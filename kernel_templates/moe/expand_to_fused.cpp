#include "moe/positions.hpp"

namespace cukiln::moe {
namespace {

/// Copies one row of a matrix to a row of another, or zeroes it if `from_row` is negative.
void copy_row(const TensorView& from, std::int64_t from_row, const TensorView& to, std::int64_t to_row) {
  for (std::int64_t column = 0; column < to.shape[1]; ++column) {
    char* const element = &host::Elements(to).raw<char>(to_row, column);
    if (from_row < 0) {
      std::fill_n(element, size_of(to.dtype), 0);
    } else {
      std::copy_n(&host::Elements(from).raw<char>(from_row, column), size_of(to.dtype), element);
    }
  }
}

class ExpandToFused : public PositionsOperation {
 public:
  ExpandToFused()
      : ExpandToFused("moe.expand_to_fused",
                      "Copies each token's row to its rows of the expert-major buffer") {}

  TensorField pos_to_expert =
      input("pos_to_expert", "Negative for the rows to zero, i32 (num_expanded_tokens)");
  Size lane_words = tunable("lane_words", "16-byte words that a lane should move", {2, 4, 8});

  Size block_threads = tunable("block_threads", "Threads in a block", {64, 128, 256});

  void infer(Call& call) const override {
    PositionsOperation::infer(call);
    call.set(capacity, call.ranked(pos_to_expert, 1).shape[0]);
  }

  void layout(Layouts& layouts) const override {
    PositionsOperation::layout(layouts);
    layouts.set(x, layouts[dtype], {layouts.extent(num_tokens), layouts[hidden]}).any_row_stride();
    layouts.set(pos_to_expert, DType::i32, {layouts.extent(capacity)});
    layouts.set(out, layouts[dtype], {layouts.extent(capacity), layouts[hidden]}).aligned(16);
  }

  void prepare(Plan& plan) const override { add_variants(plan, 0, false); }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches, arguments_of(call, launches, {}, {}));
  }

  void generate(const Call& call, host::Random& random) const override {
    PositionsOperation::generate(call, random);
    std::fill_n(data_of<int>(call[pos_to_expert]), call[capacity], -1);
    for_each_copy(call, [&](std::int64_t token, std::int64_t row) {
      if (token >= 0) data_of<int>(call[pos_to_expert])[row] = 0;
    });
  }

  void reference(const Call& call) const override {
    for_each_copy(call,
                  [&](std::int64_t token, std::int64_t row) { copy_row(call[x], token, call[out], row); });
  }

  Cost cost(const Call& call) const override {
    return cost_of_rows(call, call[hidden] * size_of(call[dtype]));
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33 num_topk=6 hidden=2568",
        "num_tokens=200 num_topk=9 hidden=77 dtype=u8 num_expanded_tokens=130 has_status=true",
        "num_tokens=3 num_topk=40 hidden=130 dtype=f32 num_expanded_tokens=1000",
    };
  }

 protected:
  ExpandToFused(const char* name, const char* summary) : PositionsOperation(name, summary) { couple_rows(); }

  void add_variants(Plan& plan, std::int64_t scale_words, bool may_gather) const {
    const std::int64_t row_bytes = plan[hidden] * size_of(plan[dtype]);
    Geometry geometry{.word_bytes = widest_run(row_bytes, 16),
                      .threads = plan.values().get_or(block_threads, 128)};
    for (const int variant : {kAligned, kUnaligned}) {
      const std::int64_t word_bytes = variant == kAligned ? geometry.word_bytes : size_of(plan[dtype]);
      const std::int64_t unroll = words_per_lane(row_bytes / word_bytes, plan.values().get_or(lane_words, 4));
      geometry.pieces[variant] = ceil_div(row_bytes / word_bytes, unroll * kWarp);
      plan.add(variant, kPath, "expand_to_fused", row_bytes, word_bytes, unroll, scale_words, plan[num_topk],
               geometry.threads);
      if (!may_gather || variant != kAligned) continue;
      plan.add(kNoteTokens, kPath, "note_tokens", scale_words, plan[num_topk], kNotingThreads);
      plan.add(kGather, kPath, "expand_and_gather", row_bytes, word_bytes, unroll, scale_words,
               plan[num_topk], geometry.threads);
    }
    plan.keep(geometry);
  }

  ExpandArguments arguments_of(const Call& call, const Launches& launches, const TensorView& scales,
                               const TensorView& out_scales) const {
    const std::int64_t rows_per_token = ceil_div(call[capacity], std::max<std::int64_t>(call[num_tokens], 1));
    return {
        .x = data_of<char>(call[x]),
        .x_stride_bytes = call[x].strides[0] * size_of(call[dtype]),
        .out = data_of<char>(call[out]),
        .sf = data_of<std::uint32_t>(scales),
        .sf_strides = {scales.strides[0], scales.strides[1]},
        .out_sf = data_of<std::uint32_t>(out_scales),
        .out_sf_strides = {out_scales.strides[0], out_scales.strides[1]},
        .token_topk_to_pos = slots_of<const int>(call[token_topk_to_pos]),
        .pos_to_expert = data_of<int>(call[pos_to_expert]),
        .faults = faults_of(call, launches),
        .tokens = static_cast<int>(call[num_tokens]),
        .capacity = static_cast<int>(call[capacity]),
        .rows_per_token = static_cast<int>(
            std::clamp<std::int64_t>(rows_per_token, 1, std::min(call[num_topk] + 1, kWarp))),
    };
  }

  void launch(const Call& call, Launches& launches, const ExpandArguments& arguments,
              std::int64_t gathered_words = 0) const {
    const auto& geometry = launches.plan().kept<Geometry>();
    const int variant = alignment_of(call[x]) >= geometry.word_bytes ? kAligned : kUnaligned;
    // Where the buffer is mostly padding, warps without a token take their share of it.
    const std::int64_t rows = std::max(call[num_tokens], ceil_div(call[capacity], arguments.rows_per_token));
    LaunchConfig config = launch_of_warps(rows * geometry.pieces[variant], geometry.threads);
    if (gathered_words == 0 || variant != kAligned || call[num_tokens] == 0) {
      launches.add(variant, config, arguments);
      return;
    }
    const std::int64_t gathering_warps =
        ceil_div(call[capacity], kWarp) * ceil_div(gathered_words, kGatheredScales);
    const std::int64_t gathering_blocks = launch_of_warps(gathering_warps, geometry.threads).grid.x;
    config.grid.x += gathering_blocks;
    launches.add(kNoteTokens,
                 dependent_launch(ceil_div(call[token_topk_to_pos].numel(), kNotingThreads), kNotingThreads),
                 arguments);
    launches.add(kGather, config, arguments, static_cast<std::uint32_t>(gathering_blocks));
  }

  /// Calls `visit(-1, row)` for each padding row, and then `visit(token, row)` for each valid slot.
  template <class Visit>
  void for_each_copy(const Call& call, Visit visit) const {
    for (std::int64_t row = 0; row < call[capacity]; ++row) {
      if (data_of<int>(call[pos_to_expert])[row] < 0 || call[num_tokens] == 0) visit(-1, row);
    }
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      for (std::int64_t k = 0; k < call[num_topk]; ++k) {
        if (const std::int64_t row = row_of(call, token, k); row >= 0) visit(token, row);
      }
    }
  }

  Cost cost_of_rows(const Call& call, std::int64_t row_bytes) const {
    std::int64_t rows = call[capacity];
    for (std::int64_t token = 0; token < call[num_tokens]; ++token)
      rows += valid_slots(call, token) > 0 ? 1 : 0;
    return {.bytes = static_cast<double>(rows * row_bytes +
                                         4 * (call[token_topk_to_pos].numel() + call[capacity]))};
  }

 private:
  enum Variant { kAligned, kUnaligned, kNoteTokens, kGather };
  static constexpr const char* kPath = "moe/expand_to_fused.cu";
  static constexpr std::int64_t kNotingThreads = 512;

  struct Geometry {
    std::int64_t word_bytes;
    std::int64_t threads;
    std::array<std::int64_t, 2> pieces;
  };
};

class ExpandToFusedWithSf final : public ExpandToFused {
 public:
  ExpandToFusedWithSf()
      : ExpandToFused("moe.expand_to_fused_with_sf",
                      "Copies quantised rows and their scales to the expert-major buffer") {
    dtype.usual(DType::e4m3);
  }

  TensorField x_sf = input("x_sf", "The scales of x: f32, or exponent bytes packed in i32");
  TensorField out_sf = output("out_sf", "The scales of out");

  Size num_per_channels = option<std::int64_t>("num_per_channels", "Columns that share a scale")
                              .at_least(1)
                              .at_most(1 << 26)
                              .usual(128);
  Field<DType> sf_dtype = inferred<DType>("sf_dtype", "The dtype of x_sf")
                              .one_of({DType::f32, DType::i32})
                              .defaults_to(DType::f32);
  Field<bool> column_major = flag("use_tma_aligned_col_major_sf", "Store scales column-major");
  Size most_scattered =
      tunable("most_scattered_scales", "With more column-major scales, a second launch gathers them",
              {0, 1 << 17, 1 << 30});

  void infer(Call& call) const override {
    ExpandToFused::infer(call);
    call.set(sf_dtype, call.ranked(x_sf, 2).dtype);
  }

  void layout(Layouts& layouts) const override {
    ExpandToFused::layout(layouts);
    const Extent rows = layouts.extent(capacity);
    const std::int64_t words = scale_words(layouts.values);
    layouts.set(x_sf, layouts[sf_dtype], {layouts.extent(num_tokens), words}).any_strides();
    if (layouts[column_major]) {
      layouts.set(out_sf, layouts[sf_dtype], {rows, words}, {1, round_up(rows, 4)}).any_stride(1);
    } else {
      layouts.set(out_sf, layouts[sf_dtype], {rows, words}).any_row_stride();
    }
  }

  void prepare(Plan& plan) const override {
    require(plan[sf_dtype] == DType::f32 || plan[column_major],
            "packed scales need use_tma_aligned_col_major_sf");
    add_variants(plan, scale_words(plan.values()), plan[column_major]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool gathers =
        call[column_major] && call[out_sf].numel() > launches.plan().values().get_or(most_scattered, 1 << 17);
    launch(call, launches, arguments_of(call, launches, call[x_sf], call[out_sf]),
           gathers ? scale_words(call.values) : 0);
  }

  void generate(const Call& call, host::Random& random) const override {
    ExpandToFused::generate(call, random);
    random.fill_integers(call[x_sf], 1, kMaxRows);
  }

  void reference(const Call& call) const override {
    ExpandToFused::reference(call);
    for_each_copy(
        call, [&](std::int64_t token, std::int64_t row) { copy_row(call[x_sf], token, call[out_sf], row); });
  }

  Cost cost(const Call& call) const override {
    return cost_of_rows(call, call[hidden] * size_of(call[dtype]) + 4 * scale_words(call.values));
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33 num_topk=6 hidden=2560 num_per_channels=32",
        "num_tokens=50 num_topk=2 hidden=576 num_per_channels=32 sf_dtype=i32 "
        "use_tma_aligned_col_major_sf=true "
        "num_expanded_tokens=131",
        "num_tokens=900 num_topk=9 hidden=592 num_per_channels=16 use_tma_aligned_col_major_sf=true "
        "num_expanded_tokens=4001",
    };
  }

 private:
  std::int64_t scale_words(const Values& values) const {
    return ceil_div(ceil_div(values[hidden], values[num_per_channels]),
                    values[sf_dtype] == DType::i32 ? 4 : 1);
  }
};

const Registration kExpandToFused = registration<ExpandToFused>();
const Registration kExpandToFusedWithSf = registration<ExpandToFusedWithSf>();

Call expanding_call(const ExpandToFused& op, const TensorView& x, const TensorView& token_topk_to_pos,
                    const TensorView& pos_to_expert, const TensorView& out, const TensorView& status) {
  Call call(op);
  call.set(op.x, x);
  call.set(op.token_topk_to_pos, token_topk_to_pos);
  call.set(op.pos_to_expert, pos_to_expert);
  call.set(op.out, out);
  call.set(op.status, status);
  return call;
}

}  // namespace

void expand_to_fused(Runtime& runtime, Stream stream, const TensorView& x,
                     const TensorView& token_topk_to_pos, const TensorView& pos_to_expert,
                     const TensorView& out, const TensorView& status) {
  Call call = expanding_call(described<ExpandToFused>(), x, token_topk_to_pos, pos_to_expert, out, status);
  run(runtime, stream, call);
}

void expand_to_fused_with_sf(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& x_sf,
                             const TensorView& token_topk_to_pos, const TensorView& pos_to_expert,
                             const ExpandOptions& options, const TensorView& out, const TensorView& out_sf,
                             const TensorView& status) {
  const auto& op = described<ExpandToFusedWithSf>();
  Call call = expanding_call(op, x, token_topk_to_pos, pos_to_expert, out, status);
  call.set(op.x_sf, x_sf);
  call.set(op.out_sf, out_sf);
  call.set(op.num_per_channels, options.num_per_channels);
  call.set(op.column_major, options.use_tma_aligned_col_major_sf);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
