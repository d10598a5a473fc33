// Runs of elements held in registers, and moved in accesses as wide as their alignment allows.
#pragma once

#include <cukiln/device/basics.cuh>

namespace cukiln {

/// The widest access, up to 16 bytes, that a run of this many bytes can be cut into.
__device__ constexpr int access_bytes(int bytes) { return smaller(bytes & -bytes, 16); }

template <class T, int kCount>
struct alignas(access_bytes(sizeof(T) * kCount)) Vector {
  T items[kCount];

  CUKILN_DEVICE T& operator[](int index) { return items[index]; }
  CUKILN_DEVICE const T& operator[](int index) const { return items[index]; }
};

/// Bytes travel as words. Otherwise the compiler takes each word apart at every copy, and rebuilds it.
template <class T, int kCount>
requires(sizeof(T) == 1 && kCount % 4 == 0) struct alignas(access_bytes(kCount)) Vector<T, kCount> {
  union {
    T items[kCount];
    u32 words[kCount / 4];
  };

  CUKILN_DEVICE T& operator[](int index) { return items[index]; }
  CUKILN_DEVICE const T& operator[](int index) const { return items[index]; }
};

namespace detail {

template <int kBytes>
struct Word;
// clang-format off
template <> struct Word<1> { using Type = u8; };
template <> struct Word<2> { using Type = u16; };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<16> { using Type = uint4; };
// clang-format on

template <class Run, int kAlignment>
using WordOf = typename Word<smaller(alignof(Run), kAlignment)>::Type;

}  // namespace detail

/// From global or shared memory. The address is on `kAlignment` bytes, or on the run's own size if less.
template <int kCount, int kAlignment = 16, class T>
CUKILN_DEVICE Vector<T, kCount> load(const T* source) {
  using Word = detail::WordOf<Vector<T, kCount>, kAlignment>;
  Vector<Word, sizeof(T) * kCount / sizeof(Word)> words;
#pragma unroll
  for (int i = 0; i < sizeof words / sizeof(Word); ++i) words[i] = reinterpret_cast<const Word*>(source)[i];
  return bit_cast<Vector<T, kCount>>(words);
}

template <int kAlignment = 16, class T, int kCount>
CUKILN_DEVICE void store(T* destination, const Vector<T, kCount>& values) {
  using Word = detail::WordOf<Vector<T, kCount>, kAlignment>;
  const auto words = bit_cast<Vector<Word, sizeof values / sizeof(Word)>>(values);
#pragma unroll
  for (int i = 0; i < sizeof words / sizeof(Word); ++i) reinterpret_cast<Word*>(destination)[i] = words[i];
}

/// Like `load`, where only the first `valid` elements exist; the rest read as zero.
template <int kCount, int kAlignment = 16, class T>
CUKILN_DEVICE Vector<T, kCount> load_first(const T* source, int valid) {
  if (valid >= kCount) return load<kCount, kAlignment>(source);
  Vector<T, kCount> values{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < valid) values[i] = source[i];
  }
  return values;
}

template <int kAlignment = 16, class T, int kCount>
CUKILN_DEVICE void store_first(T* destination, const Vector<T, kCount>& values, int valid) {
  if (valid >= kCount) return store<kAlignment>(destination, values);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < valid) destination[i] = values[i];
  }
}

}  // namespace cukiln
