// Quantisation with one scale for each group of columns of a row.
#pragma once

#include <cukiln/device/reduce.cuh>
#include "common/stochastic.cuh"
#include "quant/sources.cuh"

namespace cukiln {

/// Writes the scales and, if `kWritesData`, the elements.
template <class Out, int kGroup, bool kRoundScale, ScaleStorage kStorage, bool kWritesData,
          bool kStochastic = false>
struct RowQuantiser : QuantiserData<Out, Scales<kStorage>> {
  using Format = typename Out::Format;
  static constexpr int kColumns = Out::kColumns;
  static constexpr bool kKeepsNan = kScaleCarriesNan<Format>;
  using Larger = LargerMagnitude<kKeepsNan>;

  using Data = QuantiserData<Out, Scales<kStorage>>;
  using Data::out, Data::scales, Data::amax_floor;

  /// Neighbouring lanes hold the runs of a group. The whole warp must call it.
  template <int kRun, class Run>
  CUKILN_DEVICE void quantise_group(const Run& run, int row, int column, bool is_inside) const {
    const float amax = reduce_lanes<kGroup / kRun>(run.template amax<kKeepsNan>(), Larger{});
    const BlockScale block = block_scale<Format, kRoundScale, kStorage>(amax, amax_floor);
    if (!is_inside) return;
    if constexpr (kWritesData && kStochastic && kSameType<Format, FormatE2m1> && kRun % 8 == 0) {
      out.write_stored(row, column, Format::encode(narrow<bf16>(scaled(run, row, column, block)), 1));
    } else if constexpr (kWritesData && kStochastic) {
      out.write(row, column, scaled(run, row, column, block));
    } else if constexpr (kWritesData) {
      out.template write_scaled<kRoundScale>(row, column, run, block.multiplier);
    }
    if (u32(column) % kGroup == 0)
      scales.store(u32(row), u32(column) / kGroup, ceil_div(kColumns, kGroup), block.scale);
  }

  /// Zero bits, scales too.
  template <int kRun>
  CUKILN_DEVICE void clear_group(int row, int column) const {
    out.write(row, column, Vector<float, kRun>{});
    if (u32(column) % kGroup == 0)
      scales.store(u32(row), u32(column) / kGroup, ceil_div(kColumns, kGroup), 0);
  }

  /// The block quantises a row that is one group. `inspect` sees each fetched run once.
  template <int kRun, int kThreads, class Source, class Inspect>
  CUKILN_DEVICE void quantise_row(const Source& source, int row, Inspect inspect) const {
    constexpr int kPasses = ceil_div(kColumns, kThreads * kRun);
    // A row too long for the registers is read again.
    constexpr bool kHeld = kPasses * kRun <= 64;
    const auto column_of = [](int pass) { return (pass * kThreads + int(threadIdx.x)) * kRun; };
    const auto fetch = [&](int pass) {
      return source.fetch(Spot<kRun>{row, min(column_of(pass), (kColumns - 1) / kRun * kRun)});
    };

    decltype(fetch(0)) fetched[kHeld ? kPasses : 1];
    decltype(evaluate(fetch(0))) held[kHeld ? kPasses : 1];
    if constexpr (kHeld) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) fetched[pass] = fetch(pass);
    }
    float amax = 0;
#pragma unroll(kHeld ? kPasses : 1)
    for (int pass = 0; pass < kPasses; ++pass) {
      const int slot = kHeld ? pass : 0;
      if constexpr (!kHeld) fetched[0] = fetch(pass);
      if (column_of(pass) < kColumns) inspect(fetched[slot]);
      held[slot] = evaluate(fetched[slot]);
      amax = Larger{}(amax, held[slot].template amax<kKeepsNan>());
    }

    // Padded, since the compiler reads 16 bytes at a time and would overlap what others are writing.
    alignas(16) __shared__ float partials[round_up(kThreads / kWarpSize, 4)];
    const BlockScale block = block_scale<Format, kRoundScale, kStorage>(
        reduce_block<kThreads>(amax, Larger{}, partials), amax_floor);
    if (threadIdx.x == 0) scales.store(row, 0, 1, block.scale);
    if constexpr (kWritesData) {
#pragma unroll(kHeld ? kPasses : 1)
      for (int pass = 0; pass < kPasses; ++pass) {
        if constexpr (!kHeld) held[0] = evaluate(fetch(pass));
        const auto& run = held[kHeld ? pass : 0];
        if constexpr (kSameType<Format, FormatE2m1> && !kStochastic) {
          if (column_of(pass) < kColumns)
            out.template write_scaled<kRoundScale>(row, column_of(pass), run, block.multiplier);
        } else {
          write_by_warp<kThreads>(row, column_of(pass), scaled(run, row, column_of(pass), block));
        }
      }
    }
  }

 private:
  template <class Run>
  CUKILN_DEVICE auto scaled(const Run& run, int row, int column, BlockScale block) const {
    if constexpr (kStochastic) {
      return round_stochastically<Format>(run.times(block.multiplier), u64(row) * kColumns + column,
                                          this->seed);
    } else {
      return run.times(block.multiplier);
    }
  }

  /// Runs of e5m6 are 12 bytes, so they change lanes in shared memory for each store to fill whole sectors.
  template <int kThreads, int kRun>
  CUKILN_DEVICE void write_by_warp(int row, int column, const Vector<float, kRun>& values) const {
    if constexpr (kSameType<Format, FormatE5m6>) {
      constexpr int kWords = Format::units(kRun);
      __shared__ u32 staged[kThreads / kWarpSize][kWarpSize * kWords];
      store<4>(&staged[warp_index()][lane_index() * kWords], Format::encode(values));
      __syncwarp();
      const u32 first = Format::units(column - lane_index() * kRun);
#pragma unroll
      for (int step = 0; step < kWords; ++step) {
        const u32 word = step * kWarpSize + lane_index();
        if (first + word < Format::units(kColumns)) out.at(row, 0)[first + word] = staged[warp_index()][word];
      }
      __syncwarp();
    } else if (column < kColumns) {
      out.write(row, column, values);
    }
  }
};

}  // namespace cukiln
