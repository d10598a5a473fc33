#include "common/filters.hpp"

#include <algorithm>

namespace cukiln {

using host::Elements;

void check_filter_states(const Operation& op, i64 width, i64 columns, DType dtype, DType state_dtype) {
  op.require(columns >= width - 1, "the convolution's states have ", columns,
             " columns; expected at least width - 1, ", width - 1);
  op.require(state_dtype == dtype || state_dtype == DType::f32, "the convolution's states have dtype ",
             state_dtype, "; expected f32 or that of x, ", dtype);
}

void check_room_for_drafts(const Operation& op, i64 width, i64 columns, i64 tokens) {
  op.require(columns >= width - 2 + tokens, "the convolution's states have ", columns, " columns; for ",
             tokens, " tokens with drafts expected at least ", width - 2 + tokens);
}

i64 count_sequences(const Call& call, const Size& batch, const Tensor& offsets) {
  if (!call.has(offsets)) return call[batch];
  const i64 entries = call.ranked(offsets, 1).shape[0];
  call.operation().require(call[batch] == 1, "x has a batch of ", call[batch],
                           "; with cu_seqlens expected 1");
  call.operation().require(entries > 0, "cu_seqlens is empty; expected at least its first entry");
  return entries - 1;
}

void draw_offsets(const TensorView& offsets, i64 tokens, host::Random& random) {
  std::vector<i64> cuts = {0, tokens};
  while (std::ssize(cuts) < offsets.shape[0]) cuts.push_back(random.integer(0, tokens + 1));
  std::ranges::sort(cuts);
  for (i64 i = 0; i < offsets.shape[0]; ++i) Elements(offsets).set(static_cast<double>(cuts[i]), i);
}

i64 entry_of(const TensorView& table, i64 row, i64 column) {
  if (table.dtype == DType::i64) return Elements(table).raw<i64>(row, column);
  return Elements(table).raw<std::int32_t>(row, column);
}

i64 slot_in(const TensorView& table, i64 sequence, i64 slots, i64 padding) {
  const i64 slot = entry_of(table, sequence);
  return slot < 0 || slot >= slots || slot == padding ? -1 : slot;
}

TokenRange::TokenRange(const TensorView& offsets, i64 tokens, i64 sequence)
    : batch(offsets ? 0 : sequence), end(tokens) {
  if (!offsets) return;
  begin = std::clamp<i64>(entry_of(offsets, sequence), 0, tokens);
  end = std::clamp(entry_of(offsets, sequence + 1), begin, tokens);
}

void TokenRange::clear(TensorView tensor) const {
  const i64 first = batch * tensor.strides[0] + begin * tensor.strides[1];
  tensor.data = static_cast<char*>(tensor.data) + first * size_of(tensor.dtype);
  tensor.shape[0] = 1;
  tensor.shape[1] = length();
  host::Random::fill(tensor, [] { return 0.0; });
}

std::vector<double> HostFilter::inputs(const TokenRange& range, i64 channel, const TensorView& states,
                                       i64 slot, i64 first_column, i64 columns) const {
  std::vector<double> all(columns);
  for (i64 i = 0; states && slot >= 0 && i < columns; ++i)
    all[i] = Elements(states).get(slot, channel, first_column + i);
  for (i64 token = range.begin; token < range.end; ++token)
    all.push_back(Elements(x).get(range.batch, token, channel));
  return all;
}

double HostFilter::sum(i64 channel, std::span<const double> latest) const {
  double total = bias ? Elements(bias).get(channel) : 0;
  for (i64 tap = 0; const double input : latest.last(weight.shape[1]))
    total += Elements(weight).get(channel, tap++) * input;
  return total;
}

void HostFilter::convolve(const TokenRange& range, i64 channel, std::span<const double> all,
                          const TensorView& out) const {
  for (i64 token = range.begin; token < range.end; ++token) {
    const double total = sum(channel, all.first(all.size() - (range.end - 1 - token)));
    Elements(out).set(has_silu ? activate(Activation::silu, total) : total, range.batch, token, channel);
  }
}

bool HostFilter::update(const TokenRange& range, const TensorView& pool, i64 slot,
                        std::optional<i64> accepted, const TensorView& out) const {
  const i64 history = weight.shape[1] - 1, columns = pool.shape[2];
  if (slot < 0 || slot >= pool.shape[0]) return false;
  if (accepted && (*accepted < 1 || std::max(*accepted, range.length()) > columns - history + 1))
    return false;
  for (i64 channel = 0; channel < x.shape[2] && range.length() > 0; ++channel) {
    const std::vector<double> all = accepted ? inputs(range, channel, pool, slot, *accepted - 1, history)
                                             : inputs(range, channel, pool, slot, 0, columns);
    convolve(range, channel, all, out);
    for (i64 column = 0; const double kept : std::span(all).subspan(accepted ? 1 : range.length()))
      Elements(pool).set(kept, slot, channel, column++);
  }
  return true;
}

}  // namespace cukiln
