// The maps of an expert-major buffer, which get_fused_mapping and route_and_expand both write.
#pragma once

#include "moe/slots.hpp"

namespace cukiln::moe {

/// The most blocks that count slots, and so the most rows of their table in the workspace.
inline constexpr i64 kMaxCountingBlocks = workspace_bytes(1) / sizeof(int);

/// One block to an SM while each can take its slots in one go, and then two.
inline i64 counting_blocks(i64 slots, i64 threads, i64 sm_count) {
  const i64 per_sm = slots > sm_count * threads * 5 ? 2 : 1;
  return std::min({ceil_div(slots, threads), per_sm * sm_count, kMaxCountingBlocks});
}

/// Each chunk is a multiple of `step` slots.
inline Chunks chunks_of(i64 slots, i64 count, i64 step = kWarp) {
  return {.table = nullptr,
          .slots = static_cast<unsigned>(slots),
          .chunk_slots = static_cast<unsigned>(round_up(ceil_div(slots, count), step)),
          .count = static_cast<unsigned>(count)};
}

/// For signatures.
inline const std::string kFusedMaps =
    "FusedMaps maps{pos_to_expert, pos_to_token, pos_to_token_topk, token_topk_to_pos, expert_start, "
    "expert_end, num_tokens_per_expert}";

/// The maps and their options.
struct BufferMaps {
  BufferMaps(const Status& reports, Formula rows, Formula slots, Formula experts)
      : status(reports),
        tokens(std::move(rows)),
        token_slots(std::move(slots)),
        num_experts(std::move(experts)) {}

  const Status& status;
  Formula tokens, token_slots, num_experts;

  Operation& op = status.op;
  Size alignment = op.integer("alignment", "Each expert's rows are padded to a multiple")
                       .between(1, 1 << 16)
                       .defaults_to(1);
  Field<Layout> buffer_layout = op.option<Layout>("layout", "Experts follow one another, or own equal shares")
                                    .defaults_to(Layout::contiguous);
  Size capacity = op.integer("num_expanded_tokens", "Rows of the buffer").per_call().at_most(kMaxRows);

  Tensor pos_to_expert =
      op.output("pos_to_expert", "Each row's expert; -1 for padding", DType::i32, {capacity}).shows(capacity);
  Tensor pos_to_token = op.output("pos_to_token", "Each row's token", pos_to_expert);
  Tensor pos_to_token_topk =
      op.output("pos_to_token_topk", "The flat index of each row's slot", pos_to_expert);
  Tensor token_topk_to_pos =
      op.output("token_topk_to_pos", "Each slot's row; -1 for none", DType::i32, {tokens, token_slots});
  Tensor expert_start = op.output("expert_start", "Each expert's first row", DType::i32, {num_experts});
  Tensor expert_end =
      op.output("expert_end", "The end of each expert's rows, padding included", expert_start);
  Tensor num_tokens_per_expert =
      op.output("num_tokens_per_expert", "Each expert's rows, padding included", expert_start);

  void derive(Values& values) const {
    if (values.has(capacity)) return;
    values.set(capacity, values[buffer_layout] == Layout::masked
                             ? num_experts(values) * round_up(tokens(values), values[alignment])
                             : max_fused_rows(tokens(values) * token_slots(values), num_experts(values),
                                              values[alignment]));
  }

  /// Checks the sizes of this call, too.
  MapArguments arguments(const Call& call, const Launches& launches) const {
    const i64 all_slots = call[token_topk_to_pos].numel(), experts = call[expert_start].numel();
    const bool is_masked = call[buffer_layout] == Layout::masked;
    op.require(all_slots + experts * call[alignment] <= kMaxRows, "there are ", all_slots,
               " slots; with their padding they must number less than 2^31");
    op.require(!is_masked || call[capacity] % experts == 0, "num_expanded_tokens is ", call[capacity],
               "; the masked layout needs a multiple of the ", experts, " experts");
    return {
        .pos_to_expert = call.data(pos_to_expert),
        .pos_to_token = call.data(pos_to_token),
        .pos_to_token_topk = call.data(pos_to_token_topk),
        .token_topk_to_pos = call.data(token_topk_to_pos),
        .expert_start = call.data(expert_start),
        .expert_end = call.data(expert_end),
        .num_tokens_per_expert = call.data(num_tokens_per_expert),
        .host_counts = nullptr,
        .faults = status.sink(call, launches),
        .capacity = call.narrow(capacity),
        .expert_rows = is_masked ? static_cast<int>(call[capacity] / experts) : -1,
    };
  }

  /// Each warp of `place_slots` keeps a cursor for every expert in shared memory.
  static i64 placing_threads(i64 experts) { return experts <= 512 ? 512 : 256; }

  void add_placing(Plan& plan, int id) const {
    plan.add(id, {"place_slots", "get_fused_mapping/kernel.cu"}, num_experts(plan), token_slots(plan),
             plan[alignment], placing_threads(num_experts(plan)));
  }

  void reference(const Call& call, const TensorView& ids) const {
    const i64 slots = ids.shape[1];
    std::vector<std::vector<int>> members(call[expert_start].shape[0]);
    for (int slot = 0; slot < ids.numel(); ++slot) {
      const i64 id = host::Elements(ids).raw<i64>(slot / slots, slot % slots);
      if (status.checked_index(call, id, std::ssize(members)) >= 0) members[id].push_back(slot);
    }
    for (const Tensor& map : {pos_to_expert, pos_to_token, pos_to_token_topk, token_topk_to_pos}) {
      std::fill_n(data_of<int>(call[map]), call[map].numel(), -1);
    }
    const auto enter = [&](const Tensor& map, i64 index, i64 value) {
      data_of<int>(call[map])[index] = static_cast<int>(value);
    };
    const bool is_masked = call[buffer_layout] == Layout::masked;
    i64 start = 0;
    for (i64 expert = 0; expert < std::ssize(members); ++expert) {
      const i64 room = is_masked ? call[capacity] / std::ssize(members) : call[capacity] - start;
      const i64 wanted = round_up(std::ssize(members[expert]), call[alignment]);
      const i64 rows = std::min(wanted, room);
      if (rows < wanted) status.report(call, over_capacity);
      for (i64 place = 0; place < std::min(rows, std::ssize(members[expert])); ++place) {
        const int slot = members[expert][place];
        enter(pos_to_expert, start + place, expert);
        enter(pos_to_token, start + place, slot / slots);
        enter(pos_to_token_topk, start + place, slot);
        enter(token_topk_to_pos, slot, start + place);
      }
      enter(expert_start, expert, start);
      enter(expert_end, expert, start + rows);
      enter(num_tokens_per_expert, expert, rows);
      start += is_masked ? room : rows;
    }
  }
};

}  // namespace cukiln::moe
