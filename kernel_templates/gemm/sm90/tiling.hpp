// The ways to cut a product into tiles, and the choice among them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "gemm/arguments.cuh"

namespace cukiln::gemm::sm90 {

/// What the host knows of a call's size.
struct Work {
  /// The rows of b and up.
  std::int64_t n;
  std::int64_t row_bytes;
  std::int64_t groups;
  /// Of each group.
  std::int64_t rows;
  /// Whether `rows` is only a mean.
  bool ragged;
};

/// The host's side of `Shape` in shared.cuh.
struct Tiling {
  int rows;
  int columns;
  Pairing pairing;
  int depth;
  bool is_scaled;
  bool is_gated;
  /// Stages results one panel at a time, which leaves room for one more stage of operands.
  bool stages_one_panel = false;

  int blocks_per_a() const { return pairing == Pairing::same_a ? 2 : 1; }
  int blocks_per_b() const { return pairing == Pairing::same_b ? 2 : 1; }
  int cluster() const { return blocks_per_a() * blocks_per_b(); }
  int slabs() const { return rows == 256 ? 2 : 1; }
  int consumers() const { return (rows / slabs() + kSlabRows - 1) / kSlabRows; }
  int threads() const { return (consumers() + 1) * 128; }
  /// Those below a group's end are left out, which matters most for bf16's short groups.
  int pieces_of_a() const {
    return std::max(blocks_per_a(), is_scaled || depth > 1 ? slabs() : rows / kSlabRows);
  }
  int out_columns() const { return is_gated ? columns / 2 : columns; }
  bool swizzled_panels() const { return out_columns() % 64 == 0; }
  int panel_columns() const { return swizzled_panels() ? 64 : out_columns(); }
  /// In bf16 more than two would take the room of a stage.
  int staged_panels() const {
    const int all = slabs() * out_columns() / panel_columns();
    return stages_one_panel ? 1 : is_scaled ? all : std::min(all, 2);
  }
  bool can_draw(const Work& work) const { return !is_scaled && work.ragged && pairing == Pairing::none; }

  bool operator==(const Tiling&) const = default;
};

/// Every tiling that the kernel can run with operands whose rows have this many bytes.
std::vector<Tiling> all_tilings(const std::vector<std::int64_t>& heights,
                                const std::vector<std::int64_t>& widths, std::int64_t row_bytes,
                                bool is_scaled, bool is_gated);

/// The few of `allowed` that are the fastest for some number of rows.
std::vector<Tiling> short_list(const std::vector<Tiling>& allowed, Work work);

/// The index of the tiling that a model of the GPU expects to be fastest. Allocates nothing.
int fastest(const std::vector<Tiling>& tilings, const Work& work, int sm_count);

/// Whether blocks should draw their turns from a counter, which takes a launch to zero.
bool should_draw(const Tiling& tiling, std::int64_t turns, std::int64_t blocks);

/// Whether b only passes through L2, so that it had better displace itself than other data.
bool should_evict_b(const Tiling& tiling, const Work& work, int sm_count);

}  // namespace cukiln::gemm::sm90
