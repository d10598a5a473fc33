// Writes each token's latent and key part to its slot of the cache. A thread moves eight channels.
//
// Bound by memory, or for a decode step's few tokens by the launch.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/faults.cuh>
#include "attention/latent.cuh"

using namespace cukiln;

template <class T, class Cache, class Slot, int kChannels>
__global__ void mla_append(const T* latents, i64 latent_stride, const T* key_parts, i64 key_stride,
                           const Slot* slots, i64 tokens, Cache* cache, i64 page_stride, i64 token_stride,
                           i64 num_pages, int page_size, float scale, FaultSink faults) {
  using attention::mla::kLatent;
  constexpr int kRun = 8;
  const i64 token = global_thread_index() / (kChannels / kRun);
  const int channel = global_thread_index() % (kChannels / kRun) * kRun;
  if (token >= tokens) return;
  const auto values = load<kRun>(channel < kLatent ? latents + token * latent_stride + channel
                                                   : key_parts + token * key_stride + (channel - kLatent));
  const i64 slot = slots[token], page = slot / page_size;
  if (slot < 0) return;
  if (page >= num_pages) return report(faults, FaultCause::bad_slot);

  Cache* const destination = cache + page * page_stride + (slot - page * page_size) * token_stride + channel;
  if constexpr (kSameType<T, Cache>) {
    store(destination, values);
  } else {
    auto wide = widen(values);
#pragma unroll
    for (float& value : wide.items) value = __fdiv_rn(value, scale);
    store(destination, narrow<Cache>(wide));
  }
}
