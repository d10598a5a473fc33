#include "moe/fused_maps.hpp"

namespace cukiln::moe {
namespace {

/// A histogram of ids: as it is, or with `kIsLoad` as each expert's share of the slots.
template <bool kIsLoad>
struct CountIds final : Operation {
  enum Variant { kAlone, kByBlock, kSum };
  static constexpr i64 kThreads = 512;
  static constexpr DType kOutDType = kIsLoad ? DType::f32 : DType::i32;

  Size num_tokens = count("num_tokens", "Rows of ids").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(1 << 16).usual(8);
  Size num_ids =
      integer(kIsLoad ? "num_experts" : "num_groups", "How many ids there are").between(1, 8192).usual(32);
  Formula divisor =
      kIsLoad ? integer("num_aux_topk", "Divides the loads").per_call().at_least(1).usual(8) : Formula(1);
  Status status{*this};
  Tensor ids = input(kIsLoad ? "topk_idx" : "group_idx", "Ids or -1", DType::i64, {num_tokens, num_topk})
                   .any_row_stride()
                   .integers(-1, num_ids);
  Tensor out = output("out", "One value for each id", kOutDType, {num_ids});

  CountIds()
      : Operation(kIsLoad ? "moe.aux_fi" : "moe.group_count",
                  kIsLoad ? "Gives each expert's relative load, for the balancing loss"
                          : "Counts how often each id occurs") {
    couple_rows();
    cpp(concat(kIsLoad ? "(topk_idx, num_experts, num_aux_topk" : "(group_idx, num_groups",
               ", out, workspace, status = {})"));
    const std::string limit = num_ids.info().name;
    examples({"num_tokens=700 num_topk=6 has_status=true " + limit + "=9",
              "num_tokens=17000 num_topk=9 " + limit + "=1024"});
  }

  void infer(Call& call) const override {
    require(call[ids].numel() <= kMaxRows, "there are ", call[ids].numel(), " ids; expected less than 2^31");
  }

  void prepare(Plan& plan) const override {
    plan.add(kAlone, "count_by_block", kOutDType, plan[num_ids], plan[num_topk], kThreads);
    plan.add(kByBlock, "count_by_block", DType::i32, plan[num_ids], plan[num_topk], kThreads);
    plan.add(kSum, "sum_counts", kOutDType, plan[num_ids], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 slots = call[num_tokens] * call[num_topk];
    const auto given = slots_of<const i64>(call[ids]);
    if (slots <= 10 * kThreads) {
      launches.add(kAlone, dependent_launch(1, kThreads), given, chunks_of(slots, 1), call.data(out),
                   factor(call), status.sink(call, launches));
      return;
    }
    Chunks chunks = chunks_of(slots, counting_blocks(slots, kThreads, launches.sm_count()));
    chunks.table = launches.workspace<int>(chunks.count * call[num_ids] * 4);
    launches.add(kByBlock, dependent_launch(chunks.count, kThreads), given, chunks, chunks.table, 1.0,
                 status.sink(call, launches));
    launches.add(kSum, dependent_launch(1, kThreads), chunks, call.data(out), factor(call));
  }

  void reference(const Call& call) const override {
    std::vector<double> counts(call[num_ids]);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      for (i64 k = 0; k < call[num_topk]; ++k) {
        const i64 id = call.elements(ids).raw<i64>(token, k);
        if (status.checked_index(call, id, call[num_ids]) >= 0) ++counts[id];
      }
    }
    for (std::size_t id = 0; id < counts.size(); ++id) call.elements(out).set(counts[id] * factor(call), id);
  }

  double factor(const Call& call) const {
    const auto tokens = static_cast<double>(std::max<i64>(call[num_tokens], 1));
    return kIsLoad ? static_cast<double>(call[num_ids]) / (tokens * static_cast<double>(divisor(call))) : 1;
  }
};

const Registered<CountIds<false>> kGroupCount;
const Registered<CountIds<true>> kAuxFi;

}  // namespace
}  // namespace cukiln::moe
