// What the operations on a token's residual streams share: those of mHC, and the engram gate.
#pragma once

#include "common/describing.hpp"

namespace cukiln {

inline StreamsData streams_of(const TensorView& view) {
  return {Address{view.data}, view.strides[0], view.rank == 3 ? view.strides[1] : 0};
}

/// One step of bf16, and room for the cancellation of terms near 1.
inline constexpr host::Tolerance kRoundedToBf16{.relative = 0x1p-7, .absolute = 2e-5};

inline double sigmoid_of(double logit) { return 1 / (1 + std::exp(-logit)); }

/// The whole warps, up to `most` threads, that leave the fewest idle in passes over `runs`.
inline i64 threads_for(i64 runs, i64 most) { return round_up(ceil_div(runs, ceil_div(runs, most)), kWarp); }

inline Size hidden_size(Operation& op) {
  return op.size("hidden", "Columns of a stream").multiple_of(kStreamRun).at_most(1 << 20).usual(4096);
}

/// Declares tensors with a few values, or a few rows of bf16, for each token.
struct Tokens {
  Tokens(Operation& owner, const Size& stream_count, Formula columns = 0)
      : op(owner), streams(stream_count), hidden(std::move(columns)) {}

  Operation& op;
  Size streams;
  /// Absent where there are no rows.
  Formula hidden;
  Size count = op.count("num_tokens", "Tokens").at_most(1 << 28).usual(4096);

  /// An input may have any row strides, zero too.
  Tensor streams_in(const char* name, const char* doc) const {
    return op.input(name, doc, DType::bf16, {count, streams, hidden}).any_row_stride().aligned(16);
  }
  Tensor streams_out(const char* name, const char* doc) const {
    return op.output(name, doc, DType::bf16, {count, streams, hidden}).aligned(16);
  }
  Tensor rows_in(const char* name, const char* doc) const {
    return op.input(name, doc, DType::bf16, {count, hidden}).any_row_stride().aligned(16);
  }
  Tensor rows_out(const char* name, const char* doc) const {
    return op.output(name, doc, DType::bf16, {count, hidden}).aligned(16);
  }
  Tensor weights_in(const char* name, const char* doc) const {
    return op.input(name, doc, DType::f32, {count, streams}).aligned(choose(equal(streams, 2), 8, 16));
  }
  Tensor weights_out(const char* name, const char* doc) const {
    return op.output(name, doc, DType::f32, {count, streams}).aligned(choose(equal(streams, 2), 8, 16));
  }
  Tensor matrices_in(const char* name, const char* doc) const {
    return op.input(name, doc, DType::f32, {count, streams, streams}).aligned(16);
  }
  Tensor matrices_out(const char* name, const char* doc) const {
    return op.output(name, doc, DType::f32, {count, streams, streams}).aligned(16);
  }

  /// A thread for each run of columns of each token.
  LaunchConfig over_runs(const Call& call, i64 threads) const {
    return {.grid = ceil_div(call[count] * (hidden(call) / kStreamRun), threads), .block = threads};
  }
};

}  // namespace cukiln
