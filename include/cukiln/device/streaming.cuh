// Loads from global memory, by how they use the caches.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

/// Like `load_first`, from global memory, with the lines marked as the first to leave the caches. They then
/// displace each other and not the results, which the next kernel is likely to read.
template <int kCount, int kAlignment = 16, class T>
CUKILN_DEVICE Vector<T, kCount> load_once(const T* source, int valid = kCount) {
  if (valid < kCount) return load_first<kCount, sizeof(T)>(source, valid);
  using Word = detail::WordOf<Vector<T, kCount>, kAlignment>;
  Vector<Word, sizeof(T) * kCount / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < sizeof words / sizeof(Word); ++i)
    words[i] = __ldcs(reinterpret_cast<const Word*>(source) + i);
  return bit_cast<Vector<T, kCount>>(words);
}

/// Like `load`, from global memory, never served from L1.
template <int kCount, int kAlignment = 16, class T>
CUKILN_DEVICE Vector<T, kCount> load_past_l1(const T* source) {
  using Word = detail::WordOf<Vector<T, kCount>, kAlignment>;
  Vector<Word, sizeof(T) * kCount / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < sizeof words / sizeof(Word); ++i)
    words[i] = __ldcg(reinterpret_cast<const Word*>(source) + i);
  return bit_cast<Vector<T, kCount>>(words);
}

/// Like `load_first`, from global memory that nothing writes while the kernel runs.
template <int kCount, int kAlignment = 16, class T>
CUKILN_DEVICE Vector<T, kCount> load_read_only(const T* source, int valid = kCount) {
  if (valid < kCount) return load_first<kCount, sizeof(T)>(source, valid);
  using Word = detail::WordOf<Vector<T, kCount>, kAlignment>;
  Vector<Word, sizeof(T) * kCount / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < sizeof words / sizeof(Word); ++i)
    words[i] = __ldg(reinterpret_cast<const Word*>(source) + i);
  return bit_cast<Vector<T, kCount>>(words);
}

}  // namespace cukiln
