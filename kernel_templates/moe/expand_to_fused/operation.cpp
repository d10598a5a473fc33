#include "common/scales.hpp"
#include "moe/positions.hpp"

namespace cukiln::moe {
namespace {

/// Copies one row of a matrix to a row of another, or zeroes it if `from_row` is negative.
void copy_row(const TensorView& from, i64 from_row, const TensorView& to, i64 to_row) {
  for (i64 column = 0; column < to.shape[1]; ++column) {
    char* const element = &host::Elements(to).raw<char>(to_row, column);
    if (from_row < 0) {
      std::fill_n(element, size_of(to.dtype), 0);
    } else {
      std::copy_n(&host::Elements(from).raw<char>(from_row, column), size_of(to.dtype), element);
    }
  }
}

/// The copy of rows, with or without their scales.
struct Expansion {
  explicit Expansion(Operation& owner) : op(owner) {}

  enum Variant { kAligned, kUnaligned, kNoteTokens, kGather };
  static constexpr i64 kNotingThreads = 512;
  struct Geometry {
    i64 word_bytes, threads;
    std::array<i64, 2> pieces;
  };

  Operation& op;
  Positions at{op, false};
  Tensor out = op.output("out", "The buffer", at.dtype, {at.capacity, at.hidden}).aligned(16);
  Tensor pos_to_expert =
      op.input("pos_to_expert", "Negative for the rows to zero", DType::i32, {at.capacity})
          .drawn([this](const TensorView& view, const Call& call, host::Random&) {
            std::fill_n(data_of<int>(view), call[at.capacity], -1);
            for_each_copy(call, [&](i64 token, i64 row) { data_of<int>(view)[row] = token < 0 ? -1 : 0; });
          });
  Size lane_words =
      op.tunable("lane_words", "16-byte words that a lane should move", {2, 4, 8}).defaults_to(4);
  Size block_threads = op.tunable("block_threads", "Threads in a block", {64, 128, 256}).defaults_to(128);

  void add_variants(Plan& plan, i64 scale_words, bool may_gather) const {
    const i64 row_bytes = plan[at.hidden] * size_of(plan[at.dtype]);
    Geometry geometry{.word_bytes = widest_run(row_bytes, 16), .threads = plan[block_threads]};
    for (const int variant : {kAligned, kUnaligned}) {
      const i64 word_bytes = variant == kAligned ? geometry.word_bytes : size_of(plan[at.dtype]);
      const i64 unroll = words_per_lane(row_bytes / word_bytes, plan[lane_words]);
      geometry.pieces[variant] = ceil_div(row_bytes / word_bytes, unroll * kWarp);
      plan.add(variant, "expand_to_fused", row_bytes, word_bytes, unroll, scale_words, plan[at.num_topk],
               geometry.threads);
      if (!may_gather || variant != kAligned) continue;
      plan.add(kNoteTokens, "note_tokens", scale_words, plan[at.num_topk], kNotingThreads);
      plan.add(kGather, "expand_and_gather", row_bytes, word_bytes, unroll, scale_words, plan[at.num_topk],
               geometry.threads);
    }
    plan.keep(geometry);
  }

  ExpandArguments arguments_of(const Call& call, const Launches& launches, const TensorView& scales,
                               const TensorView& out_scales) const {
    const i64 rows_per_token = ceil_div(call[at.capacity], std::max<i64>(call[at.num_tokens], 1));
    return {
        .x = call.data(at.x),
        .x_stride_bytes = call[at.x].strides[0] * size_of(call[at.dtype]),
        .out = call.data(out),
        .sf = data_of<std::uint32_t>(scales),
        .sf_strides = {scales.strides[0], scales.strides[1]},
        .out_sf = data_of<std::uint32_t>(out_scales),
        .out_sf_strides = {out_scales.strides[0], out_scales.strides[1]},
        .token_topk_to_pos = slots_of<const int>(call[at.table]),
        .pos_to_expert = call.data(pos_to_expert),
        .faults = at.status.sink(call, launches),
        .tokens = call.narrow(at.num_tokens),
        .capacity = call.narrow(at.capacity),
        .rows_per_token =
            static_cast<int>(std::clamp<i64>(rows_per_token, 1, std::min(call[at.num_topk] + 1, kWarp))),
    };
  }

  void launch(const Call& call, Launches& launches, const ExpandArguments& arguments,
              i64 gathered_words = 0) const {
    const auto& geometry = launches.kept<Geometry>();
    const int variant = alignment_of(call[at.x]) >= geometry.word_bytes ? kAligned : kUnaligned;
    // Where the buffer is mostly padding, warps without a token take their share of it.
    const i64 rows = std::max(call[at.num_tokens], ceil_div(call[at.capacity], arguments.rows_per_token));
    LaunchConfig config = launch_of_warps(rows * geometry.pieces[variant], geometry.threads);
    if (gathered_words == 0 || variant != kAligned || call[at.num_tokens] == 0) {
      launches.add(variant, config, arguments);
      return;
    }
    const i64 gathering_warps =
        ceil_div(call[at.capacity], kWarp) * ceil_div(gathered_words, kGatheredScales);
    const i64 gathering_blocks = launch_of_warps(gathering_warps, geometry.threads).grid.x;
    config.grid.x += gathering_blocks;
    launches.add(kNoteTokens,
                 dependent_launch(ceil_div(call[at.table].numel(), kNotingThreads), kNotingThreads),
                 arguments);
    launches.add(kGather, config, arguments, static_cast<std::uint32_t>(gathering_blocks));
  }

  /// Calls `visit(-1, row)` for each padding row, and then `visit(token, row)` for each valid slot.
  template <class Visit>
  void for_each_copy(const Call& call, Visit visit) const {
    for (i64 row = 0; row < call[at.capacity]; ++row) {
      if (data_of<int>(call[pos_to_expert])[row] < 0 || call[at.num_tokens] == 0) visit(-1, row);
    }
    for (i64 token = 0; token < call[at.num_tokens]; ++token) {
      for (i64 k = 0; k < call[at.num_topk]; ++k) {
        if (const i64 row = at.row_of(call, token, k); row >= 0) visit(token, row);
      }
    }
  }

  Cost cost_of_rows(const Call& call, i64 scale_bytes) const {
    const i64 row_bytes = call[at.hidden] * size_of(call[at.dtype]) + scale_bytes;
    i64 rows = call[at.capacity];
    for (i64 token = 0; token < call[at.num_tokens]; ++token) rows += at.valid_slots(call, token) > 0 ? 1 : 0;
    return {.bytes =
                static_cast<double>(rows * row_bytes + 4 * (call[at.table].numel() + call[at.capacity]))};
  }

  void copy_rows(const Call& call, const Tensor& from, const Tensor& to) const {
    for_each_copy(call, [&](i64 token, i64 row) { copy_row(call[from], token, call[to], row); });
  }
};

struct ExpandToFused final : Operation {
  Expansion rows{*this};

  ExpandToFused()
      : Operation("moe.expand_to_fused", "Copies each token's row to its rows of the expert-major buffer") {
    couple_rows();
    cpp("(x, token_topk_to_pos, pos_to_expert, out, status = {})");
    examples({"num_tokens=33 num_topk=6 hidden=2568",
              "num_tokens=200 num_topk=9 hidden=77 dtype=u8 num_expanded_tokens=130 has_status=true",
              "num_tokens=3 num_topk=40 hidden=130 dtype=f32 num_expanded_tokens=1000"});
  }

  void prepare(Plan& plan) const override { rows.add_variants(plan, 0, false); }
  void bind(const Call& call, Launches& launches) const override {
    rows.launch(call, launches, rows.arguments_of(call, launches, {}, {}));
  }
  void reference(const Call& call) const override { rows.copy_rows(call, rows.at.x, rows.out); }
  Cost cost(const Call& call) const override { return rows.cost_of_rows(call, 0); }
};

struct ExpandToFusedWithSf final : Operation {
  Expansion rows{*this};
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale").between(1, 1 << 26).usual(128);
  Type sf_dtype = dtypes("sf_dtype", "The dtype of x_sf", {DType::f32, DType::i32}).defaults_to(DType::f32);
  Flag column_major = column_major_flag(*this);
  Formula words = ceil_div(choose(equal(rows.at.dtype, DType::e2m1), 2, 1) * rows.at.hidden,
                           num_per_channels* choose(equal(sf_dtype, DType::i32), 4, 1));
  Tensor x_sf = input("x_sf", "The scales of x: f32, or exponent bytes packed in i32", sf_dtype,
                      {rows.at.num_tokens, words})
                    .any_strides()
                    .integers(1, kMaxRows);
  Tensor out_sf = with_scale_layouts(
      output("out_sf", "The scales of out", sf_dtype, {rows.at.capacity, words}), column_major, false);
  Size most_scattered =
      tunable("most_scattered_scales", "With more column-major scales, a second launch gathers them",
              {0, 1 << 17, 1 << 30})
          .defaults_to(1 << 17);

  ExpandToFusedWithSf()
      : Operation("moe.expand_to_fused_with_sf",
                  "Copies quantised rows and their scales to the expert-major buffer") {
    couple_rows();
    rows.at.dtype.usual(DType::e4m3);
    cpp("(x, x_sf, token_topk_to_pos, pos_to_expert, ExpandOptions options{num_per_channels, "
        "use_tma_aligned_col_major_sf}, out, out_sf, status = {})");
    python("(x+x_sf, num_per_channels, token_topk_to_pos, pos_to_expert, use_tma_aligned_col_major_sf)");
    examples({"num_tokens=33 num_topk=6 hidden=2560 num_per_channels=32",
              "num_tokens=50 num_topk=2 hidden=576 num_per_channels=32 sf_dtype=i32 "
              "use_tma_aligned_col_major_sf=true "
              "num_expanded_tokens=131",
              "num_tokens=900 num_topk=9 hidden=592 num_per_channels=16 use_tma_aligned_col_major_sf=true "
              "num_expanded_tokens=4001"});
  }

  void prepare(Plan& plan) const override {
    require(plan[sf_dtype] == DType::f32 || plan[column_major],
            "packed scales need use_tma_aligned_col_major_sf");
    rows.add_variants(plan, words(plan), plan[column_major]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool gathers = call[column_major] && call[out_sf].numel() > launches.plan()[most_scattered];
    rows.launch(call, launches, rows.arguments_of(call, launches, call[x_sf], call[out_sf]),
                gathers ? words(call) : 0);
  }

  void reference(const Call& call) const override {
    rows.copy_rows(call, rows.at.x, rows.out);
    rows.copy_rows(call, x_sf, out_sf);
  }
  Cost cost(const Call& call) const override { return rows.cost_of_rows(call, 4 * words(call)); }
};

const Registered<ExpandToFused> kExpandToFused;
const Registered<ExpandToFusedWithSf> kExpandToFusedWithSf;

}  // namespace
}  // namespace cukiln::moe
