#include "gemm/sm90/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <cukiln/operation/formula.hpp>

namespace cukiln::gemm::sm90 {

using kit::ceil_div;
namespace {

constexpr int kUsualSmCount = 132;

// The model, fitted to sweeps on an H100. Times are microseconds for one block along k, unless named
// otherwise.
constexpr double kSlabColumnUs = 0.00125;
constexpr double kStageUs = 0.07;
constexpr double kSecondSlabUs = 0.03;
constexpr double kRunUs = 0.003;
constexpr double kLoadedRowUs = 0.00135;
/// For a short tile that does not hold all the rows, so that b is read more often than it need be.
constexpr double kSplitSlabFactor = 1.5;
constexpr double kTileResultUs = 2.5e-5;
constexpr double kSecondSlabTileUs = 0.15;
/// A fourth stage pays where every tile reads b from memory. Elsewhere the slower stores cost more.
constexpr double kFourthStageShare = 0.97;
/// What a group's last, half-empty tile of two slabs costs beyond itself, in tiles.
constexpr double kHalfEmptyTiles = 0.6;
/// A pair draws less power, which raises the clock, but it starts later and its blocks wait for each other.
/// Sharing the smaller operand saves half as much.
constexpr double kPairSaving = 0.035;
constexpr double kPairedStartUs = 2;
constexpr double kPairedTileUs = 0.15;

/// Of the tilings that fit the registers and shared memory, those that are ever the fastest.
bool is_useful(const Tiling& tiling) {
  const bool fits = (tiling.slabs() + (tiling.is_scaled ? tiling.depth : 0)) * tiling.columns <= 384 &&
                    tiling.depth * (tiling.rows + tiling.columns) <= 448;
  if (!fits) return false;
  if (tiling.rows == 256) return tiling.columns == 128;
  if (tiling.rows == 128) return tiling.columns >= (tiling.pairing == Pairing::none ? 32 : 128);
  return tiling.pairing == Pairing::none && tiling.columns <= (!tiling.is_scaled   ? 256
                                                               : tiling.rows == 64 ? 128
                                                                                   : 64);
}

/// The mean of a function of the tiles down a group. The sizes of ragged groups are spread around the mean.
template <class Function>
double mean_over_groups(const Tiling& tiling, const Work& work, Function of) {
  const std::int64_t spread = work.ragged ? std::min<std::int64_t>(work.rows / 4, tiling.rows / 2) : 0;
  return static_cast<double>(of(ceil_div(work.rows - spread, tiling.rows)) +
                             of(ceil_div(work.rows + spread, tiling.rows))) /
         2;
}

double tiles_of(const Tiling& tiling, const Work& work) {
  const std::int64_t across = round_up(ceil_div(work.n, tiling.columns), tiling.blocks_per_a());
  const double tiles = mean_over_groups(
      tiling, work, [&](std::int64_t down) { return round_up(down * across, tiling.cluster()); });
  const double disturbance =
      work.ragged && tiling.slabs() == 2 && work.rows > tiling.rows ? kHalfEmptyTiles : 0;
  return static_cast<double>(work.groups) * (tiles + disturbance * static_cast<double>(across));
}

/// The share of a tile's time that a pair saves. An odd last row of tiles cannot share b.
double saving_of(const Tiling& tiling, const Work& work) {
  if (tiling.pairing == Pairing::same_a) return tiling.rows < tiling.columns ? kPairSaving / 2 : kPairSaving;
  return kPairSaving * mean_over_groups(tiling, work, [](std::int64_t down) {
           return static_cast<double>(down - down % 2) / static_cast<double>(std::max<std::int64_t>(down, 1));
         });
}

double expected_us(const Tiling& tiling, const Work& work, int sm_count) {
  const double turns = tiles_of(tiling, work) / std::max(sm_count, tiling.cluster());
  const double waves = work.ragged ? std::max(turns + 0.5, 1.0) : std::ceil(turns);
  const int slabs = ceil_div(tiling.rows, kSlabRows);
  // Each run of columns has its own scale, which delays a warpgroup that another waits for.
  const int runs = tiling.consumers() == 1 || !tiling.is_scaled
                       ? 0
                       : tiling.columns / std::min(tiling.columns & -tiling.columns, kScaleBlock);
  const double multiplying = slabs * tiling.columns * kSlabColumnUs + kStageUs / tiling.depth +
                             runs * kRunUs + (tiling.slabs() - 1) * kSecondSlabUs;
  const bool splits_slab = tiling.rows < kSlabRows && work.rows > tiling.rows;
  const double loading = (tiling.rows + tiling.columns) * kLoadedRowUs * (splits_slab ? kSplitSlabFactor : 1);
  double tile = static_cast<double>(ceil_div(work.row_bytes, kBlockBytes)) * std::max(multiplying, loading) +
                tiling.rows * tiling.columns * kTileResultUs + (tiling.slabs() - 1) * kSecondSlabTileUs;
  if (tiling.stages_one_panel) tile *= work.rows <= tiling.rows ? kFourthStageShare : 1 / kFourthStageShare;
  if (tiling.pairing == Pairing::none) return waves * tile;
  if (sm_count < tiling.cluster()) return HUGE_VAL;
  return waves * (tile * (1 - saving_of(tiling, work)) + kPairedTileUs) + kPairedStartUs;
}

/// The experts of a bf16 model are bound by reading b, and unevenly busy. Three tilings are each the fastest
/// for a range of mean rows, well below their height. This is how unlike the fitting one a tiling is.
double misfit_for_experts(const Tiling& tiling, std::int64_t mean_rows) {
  const auto [rows, columns] = mean_rows <= 4    ? std::pair(16.0, 64.0)
                               : mean_rows <= 48 ? std::pair(64.0, 128.0)
                                                 : std::pair(128.0, 256.0);
  return 8 * std::abs(std::log2(tiling.rows / rows)) + std::abs(std::log2(tiling.columns / columns));
}

double cost_of(const Tiling& tiling, const Work& work, int sm_count) {
  return work.ragged && !tiling.is_scaled ? misfit_for_experts(tiling, work.rows)
                                          : expected_us(tiling, work, sm_count);
}

}  // namespace

std::vector<Tiling> all_tilings(const std::vector<std::int64_t>& heights,
                                const std::vector<std::int64_t>& widths, std::int64_t row_bytes,
                                bool is_scaled, bool is_gated) {
  // The preferred one of equals comes first: the deeper, and the pair that shares the larger operand.
  std::vector<Tiling> tilings;
  for (const std::int64_t rows : heights) {
    for (const std::int64_t columns : widths) {
      for (const Pairing pairing : {Pairing::none, rows > columns ? Pairing::same_a : Pairing::same_b,
                                    rows > columns ? Pairing::same_b : Pairing::same_a}) {
        for (const int depth : {4, 2, 1}) {
          const Tiling tiling{
              static_cast<int>(rows), static_cast<int>(columns), pairing, depth, is_scaled, is_gated};
          const bool divides_k = depth == 1 || row_bytes % (std::int64_t{depth} * kBlockBytes) == 0;
          if (!divides_k || !is_useful(tiling)) continue;
          tilings.push_back(tiling);
          if (is_scaled && tiling.slabs() == 2) tilings.emplace_back(tiling).stages_one_panel = true;
        }
      }
    }
  }
  return tilings;
}

std::vector<Tiling> short_list(const std::vector<Tiling>& allowed, Work work) {
  std::vector<Tiling> list;
  for (const int rows : allowed[0].is_scaled ? std::vector{12, 24, 64, 128, 192, 256, 512, 1024, 4096}
                                             : std::vector{1, 32, 128, 512, 4096}) {
    work.rows = rows;
    const Tiling& best = allowed[fastest(allowed, work, kUsualSmCount)];
    if (std::ranges::find(list, best) == list.end()) list.push_back(best);
  }
  return list;
}

int fastest(const std::vector<Tiling>& tilings, const Work& work, int sm_count) {
  int best = 0;
  double least = cost_of(tilings[0], work, sm_count);
  for (int index = 1; index < std::ssize(tilings); ++index) {
    const double expected = cost_of(tilings[index], work, sm_count);
    if (expected < least) {
      least = expected;
      best = index;
    }
  }
  return best;
}

bool should_draw(const Tiling& tiling, std::int64_t turns, std::int64_t blocks) {
  // Tall tiles differ in cost. In a fixed order the SMs that share an operand then drift apart, until L2 no
  // longer holds it for the last of them.
  return tiling.rows >= kSlabRows && turns > 4 * blocks;
}

bool should_evict_b(const Tiling& tiling, const Work& work, int sm_count) {
  // Beyond this size the lines that L2 keeps no longer matter, and the hint costs 2%.
  const double most_bytes = tiling.is_scaled ? 512e6 : 160e6;
  const bool is_read_once =
      work.rows <= tiling.rows || (work.rows <= 256 && tiles_of(tiling, work) <= sm_count);
  return is_read_once && tiling.rows <= 128 &&
         static_cast<double>(work.groups) * static_cast<double>(work.n * work.row_bytes) <= most_bytes;
}

}  // namespace cukiln::gemm::sm90
