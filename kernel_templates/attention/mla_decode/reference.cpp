// The host side of attention.mla_decode for tests and benchmarks: inputs, results in f64, and costs.
#include <algorithm>
#include <numeric>

#include "attention/mla_decode/operation.hpp"

namespace cukiln::attention::mla {

namespace {

i64 length_of(const Decode& op, const Call& call, i64 request) {
  return std::clamp<i64>(call.elements(op.seq_lens).raw<std::int32_t>(request), 0,
                         call[op.table_width] * call[op.page_size]);
}

/// The tokens before this one are seen.
i64 horizon_of(const Decode& op, const Call& call, i64 length, i64 draft) {
  return call[op.causal] ? std::max<i64>(length - call[op.q_len_per_req] + draft + 1, 0) : length;
}

struct CachedToken {
  i64 position;
  std::vector<double> channels;
};

std::vector<CachedToken> gather_tokens(const Decode& op, const Call& call, i64 request) {
  const host::Elements cache = call.elements(op.kv_cache);
  const i64 page_size = call[op.page_size];
  const double scale = call[op.kv_scale];
  std::vector<CachedToken> tokens;
  for (i64 position = 0; position < length_of(op, call, request); ++position) {
    const i64 page = call.elements(op.block_tables).raw<std::int32_t>(request, position / page_size);
    if (page < 0 || page >= call[op.num_pages]) continue;
    std::vector<double> channels(call[op.head_dim]);
    for (i64 i = 0; i < std::ssize(channels); ++i)
      channels[i] = cache.get(page, position % page_size, i) * scale;
    tokens.push_back({position, std::move(channels)});
  }
  return tokens;
}

void attend_on_host(const Decode& op, const Call& call, const std::vector<CachedToken>& tokens, i64 request,
                    i64 draft, i64 head) {
  const host::Elements q = call.elements(op.q), out = call.elements(op.out);
  std::vector<double> query(call[op.head_dim]);
  for (i64 i = 0; i < std::ssize(query); ++i) query[i] = q.get(request, draft, head, i) * call[op.sm_scale];
  const i64 horizon = horizon_of(op, call, length_of(op, call, request), draft);
  std::vector<double> scores;
  for (const CachedToken& token : tokens) {
    if (token.position < horizon)
      scores.push_back(std::inner_product(query.begin(), query.end(), token.channels.begin(), 0.0));
  }

  const double largest = scores.empty() ? 0 : std::ranges::max(scores);
  double denominator = 0;
  std::vector<double> sums(kLatent);
  for (std::size_t j = 0; j < scores.size(); ++j) {
    const double weight = std::exp(scores[j] - largest);
    denominator += weight;
    for (int i = 0; i < kLatent; ++i) sums[i] += weight * tokens[j].channels[i];
  }
  for (int i = 0; i < kLatent; ++i)
    out.set(scores.empty() ? 0 : sums[i] / denominator, request, draft, head, i);
  if (!call[op.return_lse]) return;
  call.elements(op.lse).set(scores.empty() ? op.lse_of_nothing(call) : largest + std::log(denominator),
                            request, head, draft);
}

}  // namespace

void Decode::derive(Values& values) const {
  const i64 request_pages = ceil_div(values[s_kv], values[page_size]);
  if (!values.has(num_pages)) values.set(num_pages, values[batch_size] * request_pages);
  if (!values.has(table_width)) values.set(table_width, request_pages);
}

/// The cache's pages are shuffled and dealt out.
void Decode::generate(const Call& call, host::Random& random) const {
  Operation::generate(call, random);
  std::vector<std::int32_t> deck(call[num_pages]);
  std::iota(deck.begin(), deck.end(), 0);
  for (i64 i = 0; i < std::ssize(deck); ++i) std::swap(deck[i], deck[random.integer(i, std::ssize(deck))]);
  const i64 longest = deck.empty() ? 0 : std::min(call[s_kv], call[table_width] * call[page_size]);
  std::size_t dealt = 0;
  for (i64 request = 0; request < call[batch_size]; ++request) {
    const i64 length = call[random_lengths] && longest > 0 ? random.integer(1, longest + 1) : longest;
    call.elements(seq_lens).raw<std::int32_t>(request) = static_cast<std::int32_t>(length);
    for (i64 i = 0; i < call[table_width]; ++i) {
      call.elements(block_tables).raw<std::int32_t>(request, i) =
          i * call[page_size] < length ? deck[dealt++ % deck.size()] : -1;
    }
  }
}

void Decode::reference(const Call& call) const {
  for (i64 request = 0; request < call[batch_size]; ++request) {
    const std::vector<CachedToken> tokens = gather_tokens(*this, call, request);
    for (i64 row = 0; row < call[q_len_per_req] * call[num_heads]; ++row)
      attend_on_host(*this, call, tokens, request, row / call[num_heads], row % call[num_heads]);
  }
}

/// For bf16 this is FlashMLA's limit of 5e-6 on the cosine's distance from 1.
host::Tolerance Decode::tolerance(const Values& values, const TensorInfo& tensor) const {
  if (tensor.index != out.index()) return Operation::tolerance(values, tensor);
  return {.rms = values[q_dtype] == DType::f16 ? 5e-4 : 3.16e-3};
}

Cost Decode::cost(const Call& call) const {
  i64 read = 0;
  i64 scored = 0;
  for (i64 request = 0; request < call[batch_size]; ++request) {
    const i64 length = length_of(*this, call, request);
    read += length;
    for (i64 draft = 0; draft < call[q_len_per_req]; ++draft)
      scored += horizon_of(*this, call, length, draft);
  }
  return {.bytes = static_cast<double>(read * call[head_dim] * size_of(cache_type(call)) +
                                       (call[q].numel() + call[out].numel()) * 2),
          .flops = 2 * static_cast<double>(scored * call[num_heads] * (call[head_dim] + kLatent))};
}

}  // namespace cukiln::attention::mla
