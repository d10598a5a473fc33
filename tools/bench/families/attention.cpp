// Paged decode attention in `cukiln bench`: FlashInfer's name and flags for it, and a naive reference.
#include "attention/paged_decode/operation.hpp"
#include "tools/bench/extensions.hpp"

namespace cukiln::bench {
namespace {

constexpr const char* kNaiveDecodeSource = R"cuda(
#include <cukiln/device/types.cuh>
struct View {
  void* data; int dtype, rank, device; long shape[6], strides[6];
  template <class T> __device__ T* at(long a, long b = 0, long c = 0) const {
    return static_cast<T*>(data) + a * strides[0] + b * strides[1] + c * strides[2];
  }
};
// One warp for each query and head, a token at a time, in f64. The page table must be valid.
template <class Query, class Cache, class Out, int kHeadSize>
__global__ void naive_decode(View q, View k, View v, View indptr, View pages, View lengths, View sinks, View out,
                             View lse, long drafts, bool causal, long window, double scale, double cap, double v_scale) {
  const long token = blockIdx.x, head = blockIdx.y, request = token / drafts, lane = threadIdx.x;
  const long page_size = k.shape[1], cache_head = head / (q.shape[1] / k.shape[2]);
  const int* own = pages.at<int>(indptr.data ? *indptr.at<int>(request) : request);
  long length = *lengths.at<int>(request);
  if (indptr.data) length = max(length + (*indptr.at<int>(request + 1) - *indptr.at<int>(request) - 1) * page_size, 0L);
  const long position = length - drafts + token % drafts;
  double largest = sinks.data ? *sinks.at<float>(head) : -1e300, weight = sinks.data ? 1 : 0, sums[kHeadSize / 32] = {};
  for (long j = window < 0 || window > position ? 0 : position - window; j < (causal ? position + 1 : length); ++j) {
    const auto channel = [&](const View& cache, int i) {
      return double(float(cache.at<Cache>(own[j / page_size], j % page_size, cache_head)[i * 32 + lane]));
    };
    double score = 0;
    for (int i = 0; i < kHeadSize / 32; ++i) score += float(q.at<Query>(token, head)[i * 32 + lane]) * channel(k, i);
    for (int distance = 1; distance < 32; distance *= 2) score += __shfl_xor_sync(~0U, score, distance);
    score = cap > 0 ? cap * tanh(score * scale / cap) : score * scale;
    const double fade = exp(min(largest - score, 0.0)), added = exp(min(score - largest, 0.0));
    largest = max(largest, score);
    weight = weight * fade + added;
    for (int i = 0; i < kHeadSize / 32; ++i) sums[i] = sums[i] * fade + added * channel(v, i);
  }
  for (int i = 0; i < kHeadSize / 32; ++i) {
    out.at<Out>(token, head)[i * 32 + lane] = Out(float(weight == 0 ? 0 : sums[i] * v_scale / weight));
  }
  if (lse.data) *lse.at<float>(token, head) = (largest + log(weight)) / log(2.0);
}
)cuda";

Implementation make_naive_decode(Runtime& runtime, const kit::Call& call) {
  const auto& op = static_cast<const attention::PagedDecode&>(call.operation());
  const Kernel kernel =
      runtime.kernel(Template::from_string(kNaiveDecodeSource)
                         .specialize("naive_decode", call[op.q].dtype, call[op.k_cache].dtype,
                                     call[op.out].dtype, call[op.head_dim]));
  return {[&op, call, kernel](Stream stream) {
    const bool blocks = call[op.has_block_tables];
    kernel.launch({.grid = {call[op.q].shape[0], call[op.num_qo_heads]}, .block = 32, .stream = stream},
                  call[op.q], op.tokens_first(call, op.k_cache), op.tokens_first(call, op.v_cache),
                  call[op.indptr], call[blocks ? op.block_tables : op.indices],
                  call[blocks ? op.seq_lens : op.last_page_len], call[op.sinks], call[op.out], call[op.lse],
                  call[op.q_len_per_req], call[op.causal], call[op.window_left], op.score_scale(call.values),
                  call[op.logits_soft_cap], call[op.v_scale]);
  }};
}

/// There, the cache is declared HND but lies in memory as NHD, which is the default here.
void translate_batch_decode(Settings& settings) {
  const auto head_dim = take_setting(settings, "head_dim_qk");
  const auto value_dim = take_setting(settings, "head_dim_vo");
  detail::require(!value_dim || value_dim == head_dim, "--head_dim_vo is ", value_dim.value_or(""),
                  "; expected that of --head_dim_qk");
  if (head_dim) settings.emplace_back("head_dim", *head_dim);
  if (const auto drafts = take_setting(settings, "s_qo")) settings.emplace_back("q_len_per_req", *drafts);
  if (const auto mask = take_setting(settings, "spec_dec_mask")) {
    detail::require(mask == "causal" || mask == "full", "--spec_dec_mask is ", *mask,
                    "; expected causal or full");
    settings.emplace_back("causal", mask == "causal" ? "true" : "false");
  }
}

const RoutineAlias kBatchDecodeAlias("BatchDecodeWithPagedKVCacheWrapper", "attention.paged_decode",
                                     translate_batch_decode);
const Backend kNaiveDecode("attention.paged_decode", "naive", make_naive_decode, Backend::Role::reference);

}  // namespace
}  // namespace cukiln::bench
