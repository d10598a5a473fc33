// The maps of an expert-major buffer, which get_fused_mapping and route_and_expand both write.
#pragma once

#include <cmath>

#include "moe/moe_operation.hpp"

namespace cukiln::moe {

/// The most blocks that count slots, and so the most rows of their table in the workspace.
inline constexpr std::int64_t kMaxCountingBlocks = workspace_bytes(1) / sizeof(int);

/// One block to an SM while each can take its slots in one go, and then two.
inline std::int64_t counting_blocks(std::int64_t slots, std::int64_t threads, std::int64_t sm_count) {
  const std::int64_t per_sm = slots > sm_count * threads * 5 ? 2 : 1;
  return std::min({ceil_div(slots, threads), per_sm * sm_count, kMaxCountingBlocks});
}

/// Each chunk is a multiple of `step` slots.
inline Chunks chunks_of(std::int64_t slots, std::int64_t count, std::int64_t step = kWarp) {
  return {.table = nullptr,
          .slots = static_cast<unsigned>(slots),
          .chunk_slots = static_cast<unsigned>(round_up(ceil_div(slots, count), step)),
          .count = static_cast<unsigned>(count)};
}

/// Allocates the outputs of a call whose inputs and options are set.
class OutputAllocator {
 public:
  OutputAllocator(Call& call, const Allocate& allocate) : layouts_(call.values), allocate_(&allocate) {
    call.operation().complete(call);
    // Layouts are defined only for what the planner accepts.
    const Plan checked(call.operation(), call.values, Target::for_gpu(90), false);
    call.operation().layout(layouts_);
  }

  TensorView operator()(const TensorField& output) const {
    const TensorView& view = layouts_.at(output.index()).view;
    return view.at((*allocate_)(view.storage_bytes()));
  }

 private:
  Layouts layouts_;
  const Allocate* allocate_;
};

/// Adds the maps and their options to a ReportingOperation.
template <class Base>
class WithFusedMaps : public Base {
 public:
  TensorField pos_to_expert = this->output("pos_to_expert", "Each row's expert; -1 for padding");
  TensorField pos_to_token = this->output("pos_to_token", "Each row's token");
  TensorField pos_to_token_topk = this->output("pos_to_token_topk", "The flat index of each row's slot");
  TensorField token_topk_to_pos = this->output("token_topk_to_pos", "Each slot's row; -1 for none");
  TensorField expert_start = this->output("expert_start", "Each expert's first row");
  TensorField expert_end = this->output("expert_end", "The end of each expert's rows, padding included");
  TensorField num_tokens_per_expert =
      this->output("num_tokens_per_expert", "Each expert's rows, padding included");

  Size capacity = this->template option<std::int64_t>("num_expanded_tokens", "Rows of the buffer")
                      .per_call()
                      .at_most(kMaxRows);
  Size alignment =
      this->template option<std::int64_t>("alignment", "Each expert's rows are padded to a multiple")
          .at_least(1)
          .at_most(1 << 16)
          .defaults_to(1);
  Field<Layout> buffer_layout =
      this->template option<Layout>("layout", "Experts follow one another, or own equal shares",
                                    {"contiguous", "masked"})
          .defaults_to(Layout::contiguous);

  void set_maps(Call& call, const FusedMaps& maps) const {
    call.set(capacity, maps.pos_to_expert.shape[0]);
    call.set(pos_to_expert, maps.pos_to_expert);
    call.set(pos_to_token, maps.pos_to_token);
    call.set(pos_to_token_topk, maps.pos_to_token_topk);
    call.set(token_topk_to_pos, maps.token_topk_to_pos);
    call.set(expert_start, maps.expert_start);
    call.set(expert_end, maps.expert_end);
    call.set(num_tokens_per_expert, maps.num_tokens_per_expert);
  }

  FusedMaps allocate_maps(const OutputAllocator& allocate) const {
    return {allocate(pos_to_expert),        allocate(pos_to_token), allocate(pos_to_token_topk),
            allocate(token_topk_to_pos),    allocate(expert_start), allocate(expert_end),
            allocate(num_tokens_per_expert)};
  }

 protected:
  using Base::Base;

  void lay_out_maps(Layouts& layouts, Extent tokens, std::int64_t slots, std::int64_t experts) const {
    for (const TensorField& map : {pos_to_expert, pos_to_token, pos_to_token_topk}) {
      layouts.set(map, DType::i32, {layouts.extent(capacity)});
    }
    layouts.set(token_topk_to_pos, DType::i32, {tokens, slots});
    for (const TensorField& map : {expert_start, expert_end, num_tokens_per_expert}) {
      layouts.set(map, DType::i32, {experts});
    }
  }

  void derive_capacity(Values& values, std::int64_t tokens, std::int64_t slots, std::int64_t experts) const {
    if (values.has(capacity)) return;
    values.set(capacity, values[buffer_layout] == Layout::masked
                             ? experts * round_up(tokens, values[alignment])
                             : max_fused_rows(tokens * slots, experts, values[alignment]));
  }

  /// Checks the sizes of this call, too.
  MapArguments map_arguments(const Call& call, const Launches& launches, std::int64_t all_slots,
                             std::int64_t experts) const {
    const bool is_masked = call[buffer_layout] == Layout::masked;
    this->require(all_slots + experts * call[alignment] <= kMaxRows, "there are ", all_slots,
                  " slots; with their padding they must number less than 2^31");
    this->require(!is_masked || call[capacity] % experts == 0, "num_expanded_tokens is ", call[capacity],
                  "; the masked layout needs a multiple of the ", experts, " experts");
    return {
        .pos_to_expert = data_of<int>(call[pos_to_expert]),
        .pos_to_token = data_of<int>(call[pos_to_token]),
        .pos_to_token_topk = data_of<int>(call[pos_to_token_topk]),
        .token_topk_to_pos = data_of<int>(call[token_topk_to_pos]),
        .expert_start = data_of<int>(call[expert_start]),
        .expert_end = data_of<int>(call[expert_end]),
        .num_tokens_per_expert = data_of<int>(call[num_tokens_per_expert]),
        .host_counts = nullptr,
        .faults = this->faults_of(call, launches),
        .capacity = static_cast<int>(call[capacity]),
        .expert_rows = is_masked ? static_cast<int>(call[capacity] / experts) : -1,
    };
  }

  /// Each warp of `place_slots` keeps a cursor for every expert in shared memory.
  static std::int64_t placing_threads(std::int64_t experts) { return experts <= 512 ? 512 : 256; }

  void add_placing(Plan& plan, int id, std::int64_t experts, std::int64_t slots) const {
    plan.add(id, "moe/get_fused_mapping.cu", "place_slots", experts, slots, plan[alignment],
             placing_threads(experts));
  }

  /// Every block reads the whole table of counts, so with many experts fewer blocks finish sooner.
  static std::int64_t placing_blocks(std::int64_t all_slots, std::int64_t experts, std::int64_t sm_count) {
    const auto balanced = static_cast<std::int64_t>(std::sqrt(32 * all_slots / experts)) + 1;
    return std::min(balanced, counting_blocks(all_slots, placing_threads(experts), sm_count));
  }

  void reference_maps(const Call& call, const TensorView& ids) const {
    const std::int64_t slots = ids.shape[1];
    std::vector<std::vector<int>> members(call[expert_start].shape[0]);
    for (int slot = 0; slot < ids.numel(); ++slot) {
      const std::int64_t id = host::Elements(ids).raw<std::int64_t>(slot / slots, slot % slots);
      if (this->checked_index(call, id, std::ssize(members)) >= 0) members[id].push_back(slot);
    }
    for (const TensorField& map : {pos_to_expert, pos_to_token, pos_to_token_topk, token_topk_to_pos}) {
      std::fill_n(data_of<int>(call[map]), call[map].numel(), -1);
    }
    const auto enter = [&](const TensorField& map, std::int64_t index, std::int64_t value) {
      data_of<int>(call[map])[index] = static_cast<int>(value);
    };
    const bool is_masked = call[buffer_layout] == Layout::masked;
    std::int64_t start = 0;
    for (std::int64_t expert = 0; expert < std::ssize(members); ++expert) {
      const std::int64_t room = is_masked ? call[capacity] / std::ssize(members) : call[capacity] - start;
      const std::int64_t wanted = round_up(std::ssize(members[expert]), call[alignment]);
      const std::int64_t rows = std::min(wanted, room);
      if (rows < wanted) this->report(call, over_capacity);
      for (std::int64_t place = 0; place < std::min(rows, std::ssize(members[expert])); ++place) {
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
