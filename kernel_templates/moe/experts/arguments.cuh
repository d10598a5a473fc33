// What the expert layer's host code and its own kernels share.
#pragma once

#include "moe/arguments.cuh"

namespace cukiln::moe {

/// The 16-byte words of a row that a lane of `dispatch_few` moves.
constexpr int kDispatchedWords = 4;

/// The slots' ids, and the optional map from those to this GPU's experts.
struct SlotIds {
  SlotTable<const i64> table;
  const int* expert_map;
  FaultSink faults;
  unsigned slots;
};

struct DispatchArguments {
  const bf16* x;
  i64 x_stride;
  bf16* rows;
  int* token_topk_to_pos;
  int* expert_end;
};

}  // namespace cukiln::moe
