// What the casts read. A source's `fetch` only issues the loads of a run, which stays in its stored form
// until `values` is called.
#pragma once

#include <cukiln/device/faults.cuh>
#include <cukiln/device/streaming.cuh>
#include "common/quantiser.cuh"
#include "quant/arguments.cuh"
#include "quant/patch.cuh"

namespace cukiln {

template <class Format, int kCount>
struct PlainRun {
  using Units = Vector<typename Format::Unit, Format::units(kCount)>;
  using Word = detail::WordOf<Units, 4>;

  /// Narrower items would each get a register, and a wait for their load, wherever branches meet.
  Vector<Word, sizeof(Units) / sizeof(Word)> words;

  static CUKILN_DEVICE PlainRun of(const Units& units) { return bit_cast<PlainRun>(units); }
  CUKILN_DEVICE Units stored() const { return bit_cast<Units>(words); }
  CUKILN_DEVICE auto decoded() const { return Format::decode(stored()); }
  CUKILN_DEVICE Vector<float, kCount> values() const { return widen(decoded()); }
  template <bool kKeepsNan = false>
  CUKILN_DEVICE float amax() const {
    if constexpr (kSameType<Format, FormatE2m1> && kCount % 8 == 0) {
      return Format::largest(stored());
    } else {
      return max_magnitude<kKeepsNan>(decoded());
    }
  }
  CUKILN_DEVICE Vector<float, kCount> times(float multiplier) const { return multiply(values(), multiplier); }

  template <class To, bool kByPowerOfTwo>
  CUKILN_DEVICE auto encoded(float multiplier) const {
    if constexpr (kByPowerOfTwo && kSameType<To, FormatE2m1> && kSameType<Format, FormatOf<bf16>> &&
                  kCount % 8 == 0) {
      return To::encode(stored(), multiplier);
    } else {
      return To::encode(times(multiplier));
    }
  }
};

template <int kCount>
using FloatRun = PlainRun<FormatOf<float>, kCount>;

/// Elements with one scale for all or one each.
template <class Format, int kCount, int kScales>
struct ScaledRun {
  PlainRun<Format, kCount> elements;
  Vector<float, kScales> scales;

  CUKILN_DEVICE Vector<float, kCount> values() const { return multiply(elements.values(), scales); }
  CUKILN_DEVICE Vector<float, kCount> decoded() const { return values(); }
  template <bool kKeepsNan = false>
  CUKILN_DEVICE float amax() const {
    return kScales == 1 ? __fmul_rn(elements.template amax<kKeepsNan>(), fabsf(scales[0]))
                        : max_magnitude<kKeepsNan>(values());
  }
  CUKILN_DEVICE Vector<float, kCount> times(float multiplier) const {
    return multiply(elements.values(), multiply(scales, multiplier));
  }
  template <class To, bool kByPowerOfTwo>
  CUKILN_DEVICE auto encoded(float multiplier) const {
    if constexpr (kByPowerOfTwo && kSameType<To, FormatE2m1> && kScales == 1 && kCount % 8 == 0 &&
                  kSameType<decltype(elements.decoded()), Vector<f16, kCount>>) {
      const float factor = __fmul_rn(scales[0], multiplier);
      // A factor too small for f16 gives zeros either way.
      if ((__float_as_uint(factor) & 0x807FFFFF) == 0 && factor <= 0x1p14f) [[likely]] {
        if constexpr (kSameType<Format, To>) {
          return To::recode(elements.stored(), factor);
        } else {
          return To::encode(elements.decoded(), factor);
        }
      }
    }
    return To::encode(times(multiplier));
  }
};

/// What a kernel keeps of a fetched run between its two uses. Costly runs overload this.
template <class Run>
CUKILN_DEVICE Run evaluate(const Run& run) {
  return run;
}

/// Rows that start on `kAlignment` bytes. `kEvictsFirst` pays where a kernel reads far more than it writes.
template <class Format_, int kColumns_, int kAlignment, bool kEvictsFirst = false>
struct Matrix : MatrixData {
  using Format = Format_;
  using Unit = typename Format::Unit;
  static constexpr int kColumns = kColumns_;

  CUKILN_DEVICE Unit* at(u32 row, u32 column) const {
    return reinterpret_cast<Unit*>(data + row * stride_bytes) + Format::units(column);
  }
  template <int kRun>
  static CUKILN_DEVICE int units_from(int column) {
    return kColumns % kRun == 0 ? Format::units(kRun) : Format::units(kColumns - column);
  }

  /// Columns past the last read as zero.
  template <int kRun, int kRows>
  CUKILN_DEVICE PlainRun<Format, kRun> fetch(Spot<kRun, kRows> spot) const {
    constexpr int kUnits = Format::units(kRun);
    if constexpr (kSameType<Format, FormatE5m6> && kRun == 4) {
      // Every other such run starts in the middle of a word.
      const u32 is_odd = u32(spot.column) / 4 % 2;
      const auto words = load_read_only<2, 4>(at(spot.row, spot.column & ~7) + is_odd);
      return {{__funnelshift_l(words[1], words[0], 16 * is_odd), words[1] << 16 * is_odd}};
    } else if constexpr (kEvictsFirst) {
      return PlainRun<Format, kRun>::of(
          load_once<kUnits, kAlignment>(at(spot.row, spot.column), units_from<kRun>(spot.column)));
    } else {
      return PlainRun<Format, kRun>::of(
          load_read_only<kUnits, kAlignment>(at(spot.row, spot.column), units_from<kRun>(spot.column)));
    }
  }

  template <int kRun>
  CUKILN_DEVICE void write(int row, int column, const Vector<float, kRun>& values) const {
    write_stored(row, column, Format::encode(values));
  }
  template <bool kByPowerOfTwo, class Run>
  CUKILN_DEVICE void write_scaled(int row, int column, const Run& run, float multiplier) const {
    write_stored(row, column, run.template encoded<Format, kByPowerOfTwo>(multiplier));
  }
  template <int kUnits>
  CUKILN_DEVICE void write_stored(int row, int column, const Vector<Unit, kUnits>& units) const {
    constexpr int kRun = kUnits * 8 * sizeof(Unit) / Format::kBits;
    store_first<kAlignment>(at(row, column), units, units_from<kRun>(column));
  }
};

/// A matrix with a scale for each block. `kDenseScales` promises rows of 32-bit scales on 16 bytes.
template <class Elements, int kBlockRows, int kBlockColumns, ScaleStorage kStorage, bool kDenseScales>
struct Scaled : ScaledData<Elements, Scales<kStorage>> {
  static constexpr int kColumns = Elements::kColumns;

  using Data = ScaledData<Elements, Scales<kStorage>>;
  using Data::elements, Data::scales;

  template <int kRun, int kRows>
  CUKILN_DEVICE auto fetch(Spot<kRun, kRows> spot) const {
    constexpr int kScales = kBlockColumns % kRun == 0 || kBlockColumns >= kColumns ? 1 : kRun;
    ScaledRun<typename Elements::Format, kRun, kScales> run{elements.fetch(spot)};
    // Naming the first row lets the compiler load the scales once for all of a thread's rows.
    const u32 block_row = u32(kBlockRows % kRows == 0 ? spot.first_row : spot.row) / kBlockRows;
    if constexpr (kDenseScales && kBlockColumns == 1 && kColumns % kRun == 0) {
      constexpr bool kPacked = kStorage == ScaleStorage::packed_rows;
      const auto words =
          load<kScales>(scales.words + block_row / (kPacked ? 4 : 1) * scales.row_stride + spot.column);
#pragma unroll
      for (int i = 0; i < kScales; ++i)
        run.scales[i] = kPacked ? unpack_scale(words[i], block_row % 4) : __uint_as_float(words[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kScales; ++i) {
        const u32 column = kColumns % kRun == 0 ? spot.column + i : min(spot.column + i, kColumns - 1);
        run.scales[i] = scales.load(block_row, column / kBlockColumns);
      }
    }
    return run;
  }
};

/// Takes the arguments of `Scaled`, so that the host passes every input alike.
template <class Elements>
struct Unscaled : Elements {
  Scales<ScaleStorage::f32> unused;
};

/// With `kGathers`, row p is row `indices[p]` of the source, or zeros if there is no such row.
template <class Source, bool kGathers>
struct Gathered : GatherData<Source> {
  using Data = GatherData<Source>;
  using Data::source, Data::indices, Data::source_rows, Data::faults;

  CUKILN_DEVICE void check(int row) const {
    if (kGathers && __ldg(indices + row) >= source_rows) report(faults, FaultCause::bad_index);
  }

  template <int kRun, int kRows>
  CUKILN_DEVICE auto fetch(Spot<kRun, kRows> spot) const {
    if constexpr (kGathers) {
      const Spot<kRun> from{__ldg(indices + spot.row), spot.column};
      decltype(source.fetch(from)) run{};
      if (u32(from.row) < u32(source_rows)) run = source.fetch(from);
      return run;
    } else {
      return source.fetch(spot);
    }
  }
};

}  // namespace cukiln
