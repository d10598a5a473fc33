#pragma once

#include "common/arguments.cuh"

namespace cukiln {

/// The f32 scales of `groups` matrices, and their two packed forms.
struct WeightScales {
  const u32* given;
  u32 *by_row, *by_column;
  u32 groups, rows, columns;
  u32 first_block;
};

/// As many as fit a kernel's 4 KiB of arguments.
constexpr int kWeightsInLaunch = 96;
constexpr int kWeightThreads = 128;

struct WeightTable {
  WeightScales weights[kWeightsInLaunch];
  int count;
};

}  // namespace cukiln
