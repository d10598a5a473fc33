// The three stages one after the other on the host, with f32 between them.
#include "delta/fused_decode/operation.hpp"

namespace cukiln::delta {
namespace {

/// A packed f32 tensor of zeros.
struct Scratch {
  explicit Scratch(const TensorView& like) : values(like.numel() + 1), view(like.at(values.data())) {
    view.dtype = DType::f32;
    view.pack();
  }

  std::vector<float> values;
  TensorView view;
};

/// Returns the accepted tokens of each sequence, or 0 for padding.
std::vector<i64> convolve(const FusedDecode& op, const Call& call, const TensorView& convolved) {
  const HostFilter filter{call[op.x], call[op.conv_weight], call[op.conv_bias], true};
  std::vector<i64> counts(call[op.num_sequences] + 1);
  for (i64 sequence = 0; sequence < call[op.num_sequences]; ++sequence) {
    const auto has_slot = [&](i64 column) {
      if (column < 0 || column >= call.values.get_or(op.index_columns, 1)) return false;
      const i64 slot = entry_of(call[op.state_indices], sequence, column);
      return slot >= 0 && slot < call[op.num_slots] && slot != call.values.get_or(op.padding_slot, -1);
    };
    const i64 accepted = call.has(op.accepted) ? entry_of(call[op.accepted], sequence) : 1;
    if (has_slot(0) && has_slot(accepted - 1) &&
        filter.update({call[op.cu_seqlens], call[op.num_tokens], sequence}, call[op.conv_pool],
                      entry_of(call[op.state_indices], sequence),
                      call[op.has_drafts] ? std::optional(accepted) : std::nullopt, convolved))
      counts[sequence] = accepted;
  }
  return counts;
}

void recur(const FusedDecode& op, const Call& call, const TensorView& convolved,
           const std::vector<i64>& accepted, const TensorView& outputs) {
  const Operation& decode = find_operation(op.has_scalar_gate ? "gdn.decode" : "kda.decode");
  Call inner(decode);
  const auto pass = [&](const char* name, const TensorView& view) {
    inner.set_list(decode.tensor(name).index, {&view, view ? 1 : 0});
  };
  const auto heads_from = [&](i64 first, i64 count) {
    return TensorView(static_cast<float*>(convolved.data) + first * call[op.head_size], DType::f32,
                      {call[op.batch], call[op.num_tokens], count, call[op.head_size]},
                      {convolved.strides[0], convolved.strides[1], call[op.head_size], 1});
  };
  const i64 heads = call[op.heads];
  const TensorView q = heads_from(0, heads), k = heads_from(heads, heads),
                   v = heads_from(2 * heads, call[op.value_heads]);
  const TensorView counts(accepted.data(), DType::i64, {call[op.num_sequences]});
  pass("q", q), pass("k", k), pass("v", v), pass("num_accepted_tokens", counts), pass("out", outputs);
  for (const Tensor& tensor :
       {op.g, op.beta, op.a_log, op.dt_bias, op.cu_seqlens, op.state_pool, op.state_indices})
    pass(tensor.info().name, call[tensor]);
  for (const FieldInfo* setting : {&op.scale.info(), &op.lower_bound.info(), &op.padding_slot.info(),
                                   &op.doubles_beta.info(), &op.value_first.info()}) {
    if (call.values.has(setting->index))
      inner.values.set_bits(decode.field(setting->name).index, call.values.bits(setting->index));
  }
  decode.complete(inner, true);
  decode.reference(inner);
}

void normalise(const FusedDecode& op, const Call& call, const host::Elements& outputs, i64 batch, i64 token) {
  const i64 size = call[op.head_size];
  for (i64 head = 0; head < call[op.value_heads]; ++head) {
    double squares = 0;
    for (i64 i = 0; i < size; ++i) squares += std::pow(outputs.get(batch, token, head, i), 2);
    const double rms = std::sqrt(squares / static_cast<double>(size) + call[op.eps]);
    for (i64 i = 0; i < size; ++i) {
      const double gain = call.has(op.norm_weight) ? call.elements(op.norm_weight).get(i) : 1;
      const double opened = activate(call[op.activation], call.elements(op.gate).get(batch, token, head, i));
      call.elements(op.out).set(outputs.get(batch, token, head, i) / rms * gain * opened, batch, token, head,
                                i);
    }
  }
}

}  // namespace

void FusedDecode::reference(const Call& call) const {
  const Scratch convolved(call[x]), outputs(call[out]);
  const std::vector<i64> counts = convolve(*this, call, convolved.view);
  recur(*this, call, convolved.view, counts, outputs.view);
  for (i64 sequence = 0; sequence < call[num_sequences]; ++sequence) {
    const TokenRange range(call[cu_seqlens], call[num_tokens], sequence);
    range.clear(call[out]);
    for (i64 token = range.begin; token < range.end && counts[sequence] != 0; ++token)
      normalise(*this, call, host::Elements(outputs.view), range.batch, token);
  }
}

}  // namespace cukiln::delta
