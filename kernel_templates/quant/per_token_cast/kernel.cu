// Quantises, or requantises, each group of columns of a row with a scale of its own.
//
// The lanes that hold a group agree on its maximum by shuffles; a group that is a whole row takes a block.
// Every byte crosses memory once, and that bounds the speed.
#include "quant/row_quantiser.cuh"

using namespace cukiln;

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    per_token_cast(Source source, Quantiser quantiser, int rows) {
  const Patch patch(rows);
  const auto runs = patch.fetch(source);
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    quantiser.template quantise_group<Patch::kRun>(runs[i], patch.row + i, patch.column, patch.is_inside(i));
  }
}

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads) per_row_cast(Source source, Quantiser quantiser, int) {
  quantiser.template quantise_row<Patch::kRun, Patch::kThreads>(source, blockIdx.x, [](const auto&) {});
}

/// A group is read before any of it is written, since its lanes meet in between.
template <class Values, class Format, class Patch, int kGroup, bool kRoundScale, ScaleStorage kStorage>
__global__ void __launch_bounds__(Patch::kThreads)
    per_token_cast_and_cast_back(Values x, float amax_floor, int rows) {
  constexpr bool kKeepsNan = kScaleCarriesNan<Format>;
  const Patch patch(rows);
  const auto run = x.fetch(patch.spot(0));
  const float amax =
      reduce_lanes<kGroup / Patch::kRun>(run.template amax<kKeepsNan>(), LargerMagnitude<kKeepsNan>{});
  const BlockScale block = block_scale<Format, kRoundScale, kStorage>(amax, amax_floor);
  if (patch.is_inside(0))
    x.write(patch.row, patch.column,
            multiply(widen(Format::decode(run.template encoded<Format, kRoundScale>(block.multiplier))),
                     block.scale));
}
