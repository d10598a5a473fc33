// The host side of attention.paged_decode for tests and benchmarks: inputs, results in f64, and costs.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "attention/paged_decode/operation.hpp"

namespace cukiln::attention {

namespace {

struct HostRequest {
  HostRequest(const PagedDecode& op, const Call& call, i64 index) {
    const auto entry = [&](const Tensor& tensor, i64 at, i64 low, i64 high) {
      return std::clamp<i64>(call.elements(tensor).raw<std::int32_t>(at), low, high);
    };
    const i64 width = call[op.table_width];
    const i64 page_size = call[op.page_size];
    if (call[op.has_block_tables]) {
      pages = static_cast<const std::int32_t*>(call.data(op.block_tables)) +
              index * call[op.block_tables].strides[0];
      length = entry(op.seq_lens, index, 0, width * page_size);
    } else {
      const i64 first = entry(op.indptr, index, 0, width);
      const i64 count = entry(op.indptr, index + 1, first, width) - first;
      pages = static_cast<const std::int32_t*>(call.data(op.indices)) + first;
      length = count == 0 ? 0 : (count - 1) * page_size + entry(op.last_page_len, index, 0, page_size);
    }
  }

  const std::int32_t* pages;
  i64 length;
};

struct SeenTokens {
  SeenTokens(const PagedDecode& op, const Call& call, const HostRequest& request, i64 draft) {
    const i64 position = request.length - call[op.q_len_per_req] + draft;
    const i64 window = call[op.window_left];
    first = window < 0 || window > position ? 0 : position - window;
    stop = std::max(call[op.causal] ? position + 1 : request.length, first);
  }

  i64 first, stop;
};

void attend_on_host(const PagedDecode& op, const Call& call, const HostRequest& request, i64 token,
                    i64 head) {
  const host::Elements q(call[op.q]);
  const host::Elements keys(op.tokens_first(call, op.k_cache));
  const host::Elements values(op.tokens_first(call, op.v_cache));
  const i64 channels = call[op.head_dim];
  const i64 page_size = call[op.page_size];
  const i64 cache_head = head / (call[op.num_qo_heads] / call[op.num_kv_heads]);
  const double cap = call[op.logits_soft_cap];

  std::vector<double> query(channels);
  for (i64 i = 0; i < channels; ++i) query[i] = q.get(token, head, i) * op.score_scale(call);
  const double sink = call[op.has_sinks] ? call.elements(op.sinks).get(head) : -HUGE_VAL;
  double largest = std::max(sink, -1e300);
  std::vector<std::pair<i64, double>> scores;
  const SeenTokens seen(op, call, request, token % call[op.q_len_per_req]);
  for (i64 j = seen.first; j < seen.stop; ++j) {
    const i64 page = request.pages[j / page_size];
    if (page < 0 || page >= call[op.num_pages]) continue;
    double score = 0;
    for (i64 i = 0; i < channels; ++i) score += query[i] * keys.get(page, j % page_size, cache_head, i);
    if (call[op.has_soft_cap]) score = cap * std::tanh(score / cap);
    scores.emplace_back(j, score);
    largest = std::max(largest, score);
  }

  double denominator = std::exp(sink - largest);
  std::vector<double> sums(channels);
  for (const auto& [j, score] : scores) {
    const double weight = std::exp(score - largest);
    denominator += weight;
    for (i64 i = 0; i < channels; ++i) {
      sums[i] += weight * values.get(request.pages[j / page_size], j % page_size, cache_head, i);
    }
  }
  const double scale = denominator == 0 ? 0 : call[op.v_scale] / denominator;
  for (i64 i = 0; i < channels; ++i) call.elements(op.out).set(sums[i] * scale, token, head, i);
  if (call[op.return_lse]) {
    call.elements(op.lse).set(largest * std::numbers::log2e + std::log2(denominator), token, head);
  }
}

}  // namespace

void PagedDecode::derive(Values& values) const {
  const i64 request_pages = ceil_div(values[s_kv], values[page_size]);
  const i64 pages = values[batch_size] * request_pages;
  if (!values.has(num_pages)) values.set(num_pages, pages);
  if (!values.has(table_width)) values.set(table_width, values[has_block_tables] ? request_pages : pages);
  if (values.has(logits_soft_cap)) values.set(has_soft_cap, values[logits_soft_cap] > 0);
}

/// Each request has a run of pages of its own, in shuffled order. The runs end at the cache's last page.
void PagedDecode::generate(const Call& call, host::Random& random) const {
  Operation::generate(call, random);
  const bool blocks = call[has_block_tables];
  const i64 batch = call[batch_size];
  const i64 tokens_in_page = call[page_size];
  const i64 room = call[table_width] / (blocks ? 1 : std::max<i64>(batch, 1));
  const i64 longest = call[num_pages] == 0 ? 0 : std::min(call[s_kv], room * tokens_in_page);
  const auto set = [&](const Tensor& tensor, i64 value, auto... index) {
    call.elements(tensor).raw<std::int32_t>(index...) = static_cast<std::int32_t>(value);
  };
  std::vector<i64> order(ceil_div(longest, tokens_in_page));
  i64 used = 0;
  for (i64 request = 0; request < batch; ++request) {
    const i64 drawn = call[random_lengths] && longest > 0 ? random.integer(1, longest + 1) : longest;
    const i64 length = std::min(std::max(drawn, call[q_len_per_req]), longest);
    const i64 count = ceil_div(length, tokens_in_page);
    std::iota(order.begin(), order.end(), request * std::ssize(order));
    for (i64 i = 0; i < count; ++i) {
      std::swap(order[i], order[random.integer(i, std::ssize(order))]);
      const i64 page = call[num_pages] - 1 - order[i] % call[num_pages];
      blocks ? set(block_tables, page, request, i) : set(indices, page, used + i);
    }
    if (blocks) {
      for (i64 i = count; i < room; ++i) set(block_tables, -1, request, i);
      set(seq_lens, length, request);
    } else {
      set(indptr, used, request);
      set(last_page_len, length - std::max<i64>(count - 1, 0) * tokens_in_page, request);
      used += count;
    }
  }
  if (blocks) return;
  set(indptr, used, batch);
  for (; used < call[table_width]; ++used) set(indices, -1, used);
}

void PagedDecode::reference(const Call& call) const {
  for (i64 token = 0; token < call[batch_size] * call[q_len_per_req]; ++token) {
    const HostRequest request(*this, call, token / call[q_len_per_req]);
    for (i64 head = 0; head < call[num_qo_heads]; ++head) attend_on_host(*this, call, request, token, head);
  }
}

host::Tolerance PagedDecode::tolerance(const Values& values, const TensorInfo& tensor) const {
  if (tensor.index == lse.index()) return {.relative = 1e-5, .absolute = 1e-4};
  return {.rms = values[q_dtype] == DType::f16 && out_type(values) == DType::f16 ? 1e-3 : 5e-3};
}

Cost PagedDecode::cost(const Call& call) const {
  i64 read = 0;
  i64 scored = 0;
  for (i64 index = 0; index < call[batch_size]; ++index) {
    const HostRequest request(*this, call, index);
    read += request.length - SeenTokens(*this, call, request, 0).first;
    for (i64 draft = 0; draft < call[q_len_per_req]; ++draft) {
      const SeenTokens seen(*this, call, request, draft);
      scored += seen.stop - seen.first;
    }
  }
  const i64 cache_bytes = 2 * read * call[num_kv_heads] * call[head_dim] * size_of(cache_type(call));
  return {.bytes = static_cast<double>(cache_bytes +
                                       call[q].numel() * (size_of(call[q].dtype) + size_of(call[out].dtype))),
          .flops = 4 * static_cast<double>(scored * call[num_qo_heads] * call[head_dim])};
}

}  // namespace cukiln::attention
