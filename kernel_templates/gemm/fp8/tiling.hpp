// The ways to cut a product into tiles, and the choice among them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "gemm/fp8/arguments.cuh"

namespace cukiln::gemm {

inline constexpr std::initializer_list<std::int64_t> kTileRows = {16, 32, 64, 128, 256};
inline constexpr std::initializer_list<std::int64_t> kTileColumns = {8,  16, 24,  32,  40,  48,  56,  64,
                                                                     80, 96, 112, 128, 144, 160, 176, 192};

/// The host's side of `Shape` in shared.cuh.
struct Tiling {
  int rows;
  int columns;
  Pairing pairing;
  int depth;
  /// Stages results one panel at a time, which leaves room for one more stage of operands.
  bool stages_one_panel = false;

  int blocks_per_a() const { return pairing == Pairing::same_a ? 2 : 1; }
  int blocks_per_b() const { return pairing == Pairing::same_b ? 2 : 1; }
  int cluster() const { return blocks_per_a() * blocks_per_b(); }
  int slabs() const { return rows == 256 ? 2 : 1; }
  int consumers() const { return (rows / slabs() + kSlabRows - 1) / kSlabRows; }
  int threads() const { return (consumers() + 1) * 128; }
  bool swizzled_panels() const { return columns % 64 == 0; }
  int panel_columns() const { return swizzled_panels() ? 64 : columns; }
  int staged_panels() const { return stages_one_panel ? 1 : slabs() * columns / panel_columns(); }

  bool operator==(const Tiling&) const = default;
};

/// What the host knows of a call's size.
struct Work {
  std::int64_t n;
  std::int64_t k;
  std::int64_t groups;
  /// Of each group.
  std::int64_t rows;
  /// Whether `rows` is only a mean.
  bool ragged;
};

/// Every tiling that the kernel can run with this k.
std::vector<Tiling> all_tilings(std::int64_t k);

/// The few of `allowed` that are the fastest for some number of rows.
std::vector<Tiling> short_list(const std::vector<Tiling>& allowed, Work work);

/// The index of the tiling that a model of the GPU expects to be fastest. Allocates nothing.
int fastest(const std::vector<Tiling>& tilings, const Work& work, int sm_count);

/// Whether b only passes through L2, so that it had better displace itself than other data.
bool should_evict_b(const Tiling& tiling, const Work& work, int sm_count);

}  // namespace cukiln::gemm
