#include "moe/positions.hpp"

namespace cukiln::moe {

void PositionsOperation::infer(Call& call) const {
  call.set(hidden, call.ranked(x, 2).shape[1]);
  call.set(dtype, call[x].dtype);
  call.set(num_tokens, call.ranked(token_topk_to_pos, 2).shape[0]);
  call.set(num_topk, call[token_topk_to_pos].shape[1]);
}

void PositionsOperation::derive(Values& values) const {
  if (!values.has(capacity)) values.set(capacity, round_up(values[num_tokens] * values[num_topk] + 1, 16));
}

void PositionsOperation::layout(Layouts& layouts) const {
  layouts.set(token_topk_to_pos, DType::i32, {layouts.extent(num_tokens), layouts[num_topk]})
      .any_row_stride();
  lay_out_status(layouts);
}

void PositionsOperation::generate(const Call& call, host::Random& random) const {
  constexpr std::int64_t kExperts = 32;
  Operation::generate(call, random);
  const std::int64_t tokens = call[num_tokens];
  const std::int64_t slots = call[num_topk];
  const std::int64_t used = std::min(tokens * slots, call[capacity] - call[capacity] / 64);
  std::vector<std::vector<std::int64_t>> members(kExperts);
  for (std::int64_t token = 0; token < tokens; ++token) {
    std::int64_t wanted = (token + 1) * used / tokens - token * used / tokens;
    for (std::int64_t k = 0; k < slots; ++k) {
      if (random.integer(0, slots - k) >= wanted) continue;
      members[random.integer(0, kExperts)].push_back(token * slots + k);
      --wanted;
    }
  }
  int* const positions = data_of<int>(call[token_topk_to_pos]);
  std::fill_n(positions, tokens * slots, -1);
  std::int64_t row = 0;
  for (const std::vector<std::int64_t>& of_expert : members) {
    for (const std::int64_t slot : of_expert) positions[slot] = static_cast<int>(row++);
    row += (call[capacity] - used) / kExperts;
  }
}

std::int64_t PositionsOperation::row_of(const Call& call, std::int64_t token, std::int64_t k) const {
  return checked_index(call, host::Elements(call[token_topk_to_pos]).raw<int>(token, k), call[capacity]);
}

std::int64_t PositionsOperation::valid_slots(const Call& call, std::int64_t token) const {
  const int* const first = &host::Elements(call[token_topk_to_pos]).raw<int>(token, 0);
  return std::count_if(first, first + call[num_topk], [](int row) { return row >= 0; });
}

}  // namespace cukiln::moe
