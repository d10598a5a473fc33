#include "moe/selection_reference.hpp"
#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct MaskIndicesByTp final : Operation {
  static constexpr i64 kThreads = 256;

  Size num_tokens = count("num_tokens", "Rows of indices").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(1 << 16).usual(8);
  Type dtype = dtypes("dtype", "The dtype of indices", {DType::i64, DType::i32}).defaults_to(DType::i64);
  Size n = integer("n", "Experts on all ranks").between(1, kMaxRows).usual(256);
  Ranks ranks{*this};
  Tensor indices =
      input("indices", "Experts or -1", dtype, {num_tokens, num_topk}).any_row_stride().integers(-1, n);
  Tensor masked_indices = output("masked_indices", "Local ids or -1", indices).may_be(indices);

  MaskIndicesByTp()
      : Operation("moe.mask_indices_by_tp", "Keeps and renumbers the experts of one tensor-parallel rank") {
    ranks.num_ep_ranks.usual(8), ranks.tp_rank.usual(0), ranks.num_tp_ranks.usual(2);
    cpp("(indices, RankOptions options{n = 0, num_ep_ranks = 1, tp_rank, num_tp_ranks = 1}, masked_indices)");
    python("(indices, n, num_ep_ranks, tp_rank, num_tp_ranks, *, out: masked_indices)");
    examples({"num_tokens=200 num_topk=9 n=72 tp_rank=1",
              "num_tokens=50 dtype=i32 n=100 num_tp_ranks=3 tp_rank=2"});
  }

  void infer(Call& call) const override { ranks.check(call); }

  void prepare(Plan& plan) const override {
    require(plan[ranks.num_ep_ranks] <= plan[n], "num_ep_ranks is ", plan[ranks.num_ep_ranks],
            "; expected at most n, ", plan[n]);
    plan.add(0, "mask_by_tp", plan[dtype], plan[num_topk], plan[n] / plan[ranks.num_ep_ranks],
             plan[ranks.num_tp_ranks], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 slots = call[num_tokens] * call[num_topk];
    launches.add(0, dependent_launch(ceil_div(slots, kThreads), kThreads),
                 slots_of<const void>(call[indices]), call.data(masked_indices), slots,
                 call.narrow(ranks.tp_rank));
  }

  void reference(const Call& call) const override {
    const auto renumber = [&]<class Id>(Id /*type*/) {
      for (i64 token = 0; token < call[num_tokens]; ++token) {
        for (i64 k = 0; k < call[num_topk]; ++k) {
          const Id id = call.elements(indices).raw<Id>(token, k);
          call.elements(masked_indices).raw<Id>(token, k) = static_cast<Id>(local_id(
              id, call[n] / call[ranks.num_ep_ranks], call[ranks.tp_rank], call[ranks.num_tp_ranks]));
        }
      }
    };
    call[dtype] == DType::i64 ? renumber(i64{}) : renumber(std::int32_t{});
  }
};

const Registered<MaskIndicesByTp> kMaskIndicesByTp;

}  // namespace
}  // namespace cukiln::moe
