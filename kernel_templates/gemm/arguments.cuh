// What the host and the kernels agree on. Plain C++, which both include.
#pragma once

#include <cukiln/device/fault_sink.cuh>

namespace cukiln::gemm {

/// Operands move in blocks of this many bytes along k.
constexpr int kBlockBytes = 128;
/// In FP8, the elements along k, and the rows of b, that share a scale.
constexpr int kScaleBlock = 128;
/// The rows of one WGMMA.
constexpr int kSlabRows = 64;
/// The rows of one warp's tensor-core product.
constexpr int kStripRows = 16;
/// In the form `row_groups`, groups start at multiples of this.
constexpr int kRowGroupStep = 128;
/// On Hopper every block asks for all the shared memory of an SM.
constexpr int kSm90SharedBytes = 227 * 1024;
/// Elsewhere it asks for what the smallest supported card has.
constexpr int kPortableSharedBytes = 99 * 1024;
/// The threads of a portable block that only load.
constexpr int kLoaderThreads = 128;

/// How the kernel learns which rows go with which matrix of b.
enum class Form {
  batched,     ///< a has a matrix for each group, all in use; a plain product is a batch of one
  masked,      ///< the same, and `index` counts the rows in use
  indptr,      ///< one matrix a, and `index` has the first group's start and every group's end
  ends,        ///< `index` has only the ends
  row_groups,  ///< `index` has each row's group
};

/// What the two blocks of a cluster have in common. Each loads half of it for both.
enum class Pairing { none, same_a, same_b };

struct Scales {
  const float* data;
  long group_stride;
  long row_stride;
  long block_stride;
};

/// An operand of the portable kernel. Strides count bytes.
struct Matrices {
  const char* data;
  long group_stride;
  long row_stride;
};

struct Problem {
  Scales a_scale;
  Scales b_scale;
  void* out;
  long out_group_stride;
  long out_row_stride;
  const int* index;
  /// If not null, a counter at zero from which blocks draw their turns after the first.
  unsigned* tickets;
  int rows;
  int groups;
  int group_alignment;
  /// Tiles go down a band of 2^band_shift clusters' rows before they go across, so that L2 holds the band.
  int band_shift;
  /// Whether each tile of b is read about once, and so is not worth a place in L2.
  bool evict_b;
  FaultSink faults;
};

}  // namespace cukiln::gemm
