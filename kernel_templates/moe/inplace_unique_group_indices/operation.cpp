#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct UniqueGroupIndices final : Operation {
  static constexpr i64 kThreads = 256, kUnroll = 2;

  Size num_tokens = count("num_tokens", "Rows of group_indices").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(kMaxExperts).usual(8);
  Size num_groups = integer("num_groups", "How many ids there are").per_call().between(1, kMaxRows).usual(8);
  Status status{*this};
  Tensor group_indices = inout("group_indices", "Ids or -1", DType::i64, {num_tokens, num_topk})
                             .any_row_stride()
                             .integers(-1, num_groups);

  UniqueGroupIndices()
      : Operation("moe.inplace_unique_group_indices",
                  "Replaces with -1 each id that occurs further left in its row") {
    cpp("(group_indices, num_groups, status = {})");
    examples({"num_tokens=200 num_topk=9 has_status=true", "num_tokens=50 num_topk=32 num_groups=1024",
              "num_tokens=300 num_topk=33 num_groups=128"});
  }

  void prepare(Plan& plan) const override {
    if (plan[num_topk] <= kWarp) {
      plan.add(0, "unique_ids", plan[num_topk], kUnroll, kThreads);
    } else {
      plan.add(0, "unique_ids_in_long_rows", plan[num_topk], kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 warp_rows = call[num_topk] <= kWarp ? kWarp / call[num_topk] * kUnroll : kWarp;
    launches.add(0, launch_of_warps(ceil_div(call[num_tokens], warp_rows), kThreads),
                 slots_of<i64>(call[group_indices]), call[num_tokens], call.narrow(num_groups),
                 status.sink(call, launches));
  }

  void reference(const Call& call) const override {
    for_each_dropped(call, [](i64& id) { id = -1; });
  }

  Cost cost(const Call& call) const override {
    i64 changed = 0;
    for_each_dropped(call, [&](i64& /*id*/) { ++changed; });
    return {.bytes = static_cast<double>(8 * (call[group_indices].numel() + changed))};
  }

  template <class Visit>
  void for_each_dropped(const Call& call, Visit visit) const {
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      i64* const row = &call.elements(group_indices).raw<i64>(token, 0);
      for (i64* id = row; id != row + call[num_topk]; ++id) {
        const bool is_kept =
            status.checked_index(call, *id, call[num_groups]) >= 0 && std::find(row, id, *id) == id;
        if (*id >= 0 && !is_kept) visit(*id);
      }
    }
  }
};

const Registered<UniqueGroupIndices> kUniqueGroupIndices;

}  // namespace
}  // namespace cukiln::moe
