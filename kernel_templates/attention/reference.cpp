// The host side of attention.paged_decode for tests and benchmarks: inputs, results in f64, and costs.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "attention/description.hpp"

namespace cukiln::attention {

using namespace detail;

namespace {

struct HostRequest {
  HostRequest(const PagedDecode& op, const Call& call, std::int64_t index) {
    const auto entry = [&](const TensorField& tensor, std::int64_t at, std::int64_t low, std::int64_t high) {
      return std::clamp<std::int64_t>(host::Elements(call[tensor]).raw<std::int32_t>(at), low, high);
    };
    const std::int64_t width = call[op.table_width];
    const std::int64_t page_size = call[op.page_size];
    if (call[op.has_block_tables]) {
      pages = static_cast<const std::int32_t*>(call[op.block_tables].data) +
              index * call[op.block_tables].strides[0];
      length = entry(op.seq_lens, index, 0, width * page_size);
    } else {
      const std::int64_t first = entry(op.indptr, index, 0, width);
      const std::int64_t count = entry(op.indptr, index + 1, first, width) - first;
      pages = static_cast<const std::int32_t*>(call[op.indices].data) + first;
      length = count == 0 ? 0 : (count - 1) * page_size + entry(op.last_page_len, index, 0, page_size);
    }
  }

  const std::int32_t* pages;
  std::int64_t length;
};

struct SeenTokens {
  SeenTokens(const PagedDecode& op, const Call& call, const HostRequest& request, std::int64_t draft) {
    const std::int64_t position = request.length - call[op.q_len_per_req] + draft;
    const std::int64_t window = call[op.window_left];
    first = window < 0 || window > position ? 0 : position - window;
    stop = std::max(call[op.causal] ? position + 1 : request.length, first);
  }

  std::int64_t first, stop;
};

void attend_on_host(const PagedDecode& op, const Call& call, const HostRequest& request, std::int64_t token,
                    std::int64_t head) {
  const host::Elements q(call[op.q]);
  const host::Elements keys(op.tokens_first(call, op.k_cache));
  const host::Elements values(op.tokens_first(call, op.v_cache));
  const std::int64_t channels = call[op.head_dim];
  const std::int64_t page_size = call[op.page_size];
  const std::int64_t cache_head = head / (call[op.num_qo_heads] / call[op.num_kv_heads]);
  const double cap = call[op.logits_soft_cap];

  std::vector<double> query(channels);
  for (std::int64_t i = 0; i < channels; ++i) query[i] = q.get(token, head, i) * op.score_scale(call.values);
  const double sink = call[op.has_sinks] ? host::Elements(call[op.sinks]).get(head) : -HUGE_VAL;
  double largest = std::max(sink, -1e300);
  std::vector<std::pair<std::int64_t, double>> scores;
  const SeenTokens seen(op, call, request, token % call[op.q_len_per_req]);
  for (std::int64_t j = seen.first; j < seen.stop; ++j) {
    const std::int64_t page = request.pages[j / page_size];
    if (page < 0 || page >= call[op.num_pages]) continue;
    double score = 0;
    for (std::int64_t i = 0; i < channels; ++i)
      score += query[i] * keys.get(page, j % page_size, cache_head, i);
    if (call[op.has_soft_cap]) score = cap * std::tanh(score / cap);
    scores.emplace_back(j, score);
    largest = std::max(largest, score);
  }

  double denominator = std::exp(sink - largest);
  std::vector<double> sums(channels);
  for (const auto& [j, score] : scores) {
    const double weight = std::exp(score - largest);
    denominator += weight;
    for (std::int64_t i = 0; i < channels; ++i) {
      sums[i] += weight * values.get(request.pages[j / page_size], j % page_size, cache_head, i);
    }
  }
  const double scale = denominator == 0 ? 0 : call[op.v_scale] / denominator;
  for (std::int64_t i = 0; i < channels; ++i)
    host::Elements(call[op.out]).set(sums[i] * scale, token, head, i);
  if (call[op.return_lse]) {
    host::Elements(call[op.lse]).set(largest * std::numbers::log2e + std::log2(denominator), token, head);
  }
}

}  // namespace

void PagedDecode::derive(Values& values) const {
  const std::int64_t request_pages = ceil_div(values[s_kv], values[page_size]);
  const std::int64_t pages = values[batch_size] * request_pages;
  if (!values.has(num_pages)) values.set(num_pages, pages);
  if (!values.has(table_width)) values.set(table_width, values[has_block_tables] ? request_pages : pages);
  values.set(kv_dtype, cache_type(values));
  if (values.has(logits_soft_cap)) values.set(has_soft_cap, values[logits_soft_cap] > 0);
}

/// Each request has a run of pages of its own, in shuffled order. The runs end at the cache's last page.
void PagedDecode::generate(const Call& call, host::Random& random) const {
  random.fill_uniform(call[q]);
  random.fill_normal(call[k_cache]);
  random.fill_normal(call[v_cache]);
  if (call[has_sinks]) random.fill_normal(call[sinks], 3, 2);

  const bool blocks = call[has_block_tables];
  const std::int64_t batch = call[batch_size];
  const std::int64_t tokens_in_page = call[page_size];
  const std::int64_t room = call[table_width] / (blocks ? 1 : std::max<std::int64_t>(batch, 1));
  const std::int64_t longest = call[num_pages] == 0 ? 0 : std::min(call[s_kv], room * tokens_in_page);
  const auto set = [&](const Tensor& tensor, std::int64_t value, auto... index) {
    host::Elements(call[tensor]).raw<std::int32_t>(index...) = static_cast<std::int32_t>(value);
  };
  std::vector<std::int64_t> order(ceil_div(longest, tokens_in_page));
  std::int64_t used = 0;
  for (std::int64_t request = 0; request < batch; ++request) {
    const std::int64_t drawn = call[random_lengths] && longest > 0 ? random.integer(1, longest + 1) : longest;
    const std::int64_t length = std::min(std::max(drawn, call[q_len_per_req]), longest);
    const std::int64_t count = ceil_div(length, tokens_in_page);
    std::iota(order.begin(), order.end(), request * std::ssize(order));
    for (std::int64_t i = 0; i < count; ++i) {
      std::swap(order[i], order[random.integer(i, std::ssize(order))]);
      const std::int64_t page = call[num_pages] - 1 - order[i] % call[num_pages];
      blocks ? set(block_tables, page, request, i) : set(indices, page, used + i);
    }
    if (blocks) {
      for (std::int64_t i = count; i < room; ++i) set(block_tables, -1, request, i);
      set(seq_lens, length, request);
    } else {
      set(indptr, used, request);
      set(last_page_len, length - std::max<std::int64_t>(count - 1, 0) * tokens_in_page, request);
      used += count;
    }
  }
  if (blocks) return;
  set(indptr, used, batch);
  for (; used < call[table_width]; ++used) set(indices, -1, used);
}

void PagedDecode::reference(const Call& call) const {
  for (std::int64_t token = 0; token < call[batch_size] * call[q_len_per_req]; ++token) {
    const HostRequest request(*this, call, token / call[q_len_per_req]);
    for (std::int64_t head = 0; head < call[num_qo_heads]; ++head)
      attend_on_host(*this, call, request, token, head);
  }
}

host::Tolerance PagedDecode::tolerance(const Values& values, const TensorInfo& tensor) const {
  if (tensor.index == lse.index()) return {.relative = 1e-5, .absolute = 1e-4};
  return {.rms = values[q_dtype] == DType::f16 && out_type(values) == DType::f16 ? 1e-3 : 5e-3};
}

Cost PagedDecode::cost(const Call& call) const {
  std::int64_t read = 0;
  std::int64_t scored = 0;
  for (std::int64_t index = 0; index < call[batch_size]; ++index) {
    const HostRequest request(*this, call, index);
    read += request.length - SeenTokens(*this, call, request, 0).first;
    for (std::int64_t draft = 0; draft < call[q_len_per_req]; ++draft) {
      const SeenTokens seen(*this, call, request, draft);
      scored += seen.stop - seen.first;
    }
  }
  const std::int64_t cache_bytes =
      2 * read * call[num_kv_heads] * call[head_dim] * size_of(cache_type(call.values));
  return {.bytes = static_cast<double>(cache_bytes +
                                       call[q].numel() * (size_of(call[q].dtype) + size_of(call[out].dtype))),
          .flops = 4 * static_cast<double>(scored * call[num_qo_heads] * call[head_dim])};
}

std::vector<std::string> PagedDecode::examples() const {
  return {
      "batch_size=5 s_kv=700 num_qo_heads=8 num_kv_heads=2 random_actual_seq_len=true return_lse=true",
      "batch_size=70 s_kv=40 num_qo_heads=6 num_kv_heads=2 head_dim=64 page_size=1 q_dtype=f16 kv_layout=HND "
      "has_block_tables=true random_actual_seq_len=true has_sinks=true block_heads=2 return_lse=true",
      "batch_size=2 s_kv=500 num_qo_heads=7 num_kv_heads=1 page_size=24 kv_dtype=e4m3 q_len_per_req=3 "
      "window_left=290 k_scale=0.5 v_scale=3 piece_tokens=100 return_lse=true",
      "batch_size=3 s_kv=200 num_qo_heads=2 num_kv_heads=2 head_dim=256 page_size=64 q_len_per_req=2 "
      "causal=false "
      "logits_soft_cap=1.5 out_dtype=f16 return_lse=true",
      "batch_size=3 s_kv=300 num_qo_heads=5 num_kv_heads=1 head_dim=64 page_size=5 q_dtype=f16 kv_dtype=e4m3 "
      "piece_tokens=0 sm_scale=0.4 logits_soft_cap=0",
  };
}

}  // namespace cukiln::attention
