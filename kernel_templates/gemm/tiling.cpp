#include "gemm/tiling.hpp"

#include <algorithm>
#include <cukiln/detail/layouts.hpp>

namespace cukiln::gemm {
namespace {

using detail::ceil_div;

constexpr int kUsualSmCount = 132;

/// Sums and products must fit the registers of a warpgroup.
bool fits_registers(const Tiling& tiling) {
  const int limit = tiling.consumers() == 3 ? 128 : 192;
  return (tiling.slabs() + tiling.depth) * tiling.columns / 2 <= limit;
}

/// Half of a shared operand must be whole groups of 8 rows.
bool can_be_halved(const Tiling& tiling) {
  return tiling.pairing == Pairing::none ||
         (tiling.rows >= kSlabRows &&
          (tiling.pairing == Pairing::same_a || tiling.depth > 1 || tiling.columns % 16 == 0));
}

double cycles(const Tiling& tiling, const Work& work, int sm_count) {
  const std::int64_t turn_rows = std::int64_t{tiling.rows} * tiling.blocks_per_b();
  const std::int64_t turns = work.groups * ceil_div(work.ragged ? work.rows * 5 / 4 : work.rows, turn_rows) *
                             ceil_div(work.n, tiling.columns * tiling.blocks_per_a());
  const auto waves = static_cast<double>(ceil_div(turns, std::max(sm_count / tiling.cluster(), 1)));
  const int slabs = ceil_div(tiling.rows, kSlabRows);
  const double tensor = slabs * (2.0 * tiling.columns + 20);
  const double chain = tiling.slabs() * (2.5 * tiling.columns + 150.0 / tiling.depth);
  const double loads =
      3.2 * (1.0 * tiling.rows / tiling.blocks_per_a() + 1.0 * tiling.columns / tiling.blocks_per_b());
  const auto blocks = static_cast<double>(ceil_div(work.k, kScaleBlock));
  return waves * (blocks * std::max({tensor, chain, loads}) + 500) + 500 * tiling.cluster();
}

}  // namespace

std::vector<Tiling> all_tilings(std::int64_t k) {
  std::vector<Tiling> tilings;
  for (const int rows : {16, 32, 64, 128, 192, 256}) {
    for (const int columns : {8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192}) {
      for (const Pairing pairing : {Pairing::none, Pairing::same_a, Pairing::same_b}) {
        for (const int depth : {1, 2, 4}) {
          Tiling tiling{rows, columns, pairing, depth, 0};
          tiling.staged_panels = tiling.slabs() * columns / tiling.panel_columns();
          const bool depth_fits = depth == 1 || (k % (std::int64_t{depth} * kScaleBlock) == 0 &&
                                                 rows <= 128 && depth * (rows + columns) <= 448);
          if (depth_fits && fits_registers(tiling) && can_be_halved(tiling)) tilings.push_back(tiling);
        }
      }
    }
  }
  return tilings;
}

std::vector<Tiling> short_list(const std::vector<Tiling>& allowed, Work work) {
  std::vector<Tiling> list;
  for (const int rows : {12, 24, 64, 128, 256, 512, 1024, 4096}) {
    work.rows = rows;
    const Tiling& best = allowed[fastest(allowed, work, kUsualSmCount)];
    if (std::ranges::find(list, best) == list.end()) list.push_back(best);
  }
  return list;
}

int fastest(const std::vector<Tiling>& tilings, const Work& work, int sm_count) {
  int best = 0;
  double least = cycles(tilings[0], work, sm_count);
  for (int index = 1; index < std::ssize(tilings); ++index) {
    const double expected = cycles(tilings[index], work, sm_count);
    if (expected < least) {
      least = expected;
      best = index;
    }
  }
  return best;
}

}  // namespace cukiln::gemm
