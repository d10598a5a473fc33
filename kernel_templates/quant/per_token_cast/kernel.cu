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
