#include "moe/positions.hpp"

namespace cukiln::moe {

void Positions::draw(const Call& call, host::Random& random) const {
  constexpr i64 kExperts = 32;
  const i64 tokens = call[num_tokens];
  const i64 slots = call[num_topk];
  const i64 used = std::min(tokens * slots, call[capacity] - call[capacity] / 64);
  std::vector<std::vector<i64>> members(kExperts);
  for (i64 token = 0; token < tokens; ++token) {
    i64 wanted = (token + 1) * used / tokens - token * used / tokens;
    for (i64 k = 0; k < slots; ++k) {
      if (random.integer(0, slots - k) >= wanted) continue;
      members[random.integer(0, kExperts)].push_back(token * slots + k);
      --wanted;
    }
  }
  int* const positions = data_of<int>(call[table]);
  std::fill_n(positions, tokens * slots, -1);
  i64 row = 0;
  for (const std::vector<i64>& of_expert : members) {
    for (const i64 slot : of_expert) positions[slot] = static_cast<int>(row++);
    row += (call[capacity] - used) / kExperts;
  }
}

}  // namespace cukiln::moe
