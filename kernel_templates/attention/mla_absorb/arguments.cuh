// The argument of the kernel that takes a head's rows into the latent space or out of it.
#pragma once

#include "attention/latent.cuh"

namespace cukiln::attention::mla {

/// Two warps serve each 16 tokens.
constexpr int kThreadsPerToken = 4;
/// Rows in shared memory are this many elements longer, so that eight of them cover all banks.
constexpr int kRowPadding = 8;

/// One matrix for each head, with strides in elements.
struct Matrices {
  void* data;
  i64 head_stride, row_stride;
};

struct Projection {
  /// `key_parts` may be null. They are copied behind the results.
  Matrices x, weights, key_parts, out;
  i64 tokens;
};

}  // namespace cukiln::attention::mla
