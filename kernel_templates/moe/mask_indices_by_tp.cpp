#include "moe/moe_operation.hpp"
#include "moe/selection_reference.hpp"

namespace cukiln::moe {
namespace {

class MaskIndicesByTp final : public Operation {
 public:
  MaskIndicesByTp()
      : Operation("moe.mask_indices_by_tp", "Keeps and renumbers the experts of one tensor-parallel rank") {}

  TensorField indices = input("indices", "Experts or -1, (num_tokens, num_topk)");
  TensorField masked_indices = output("masked_indices", "Local ids or -1").may_be(indices);

  Size num_tokens = count("num_tokens", "Rows of indices").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(1 << 16).usual(8);
  Field<DType> dtype = inferred<DType>("dtype", "The dtype of indices")
                           .one_of({DType::i64, DType::i32})
                           .defaults_to(DType::i64);
  Size n = option<std::int64_t>("n", "Experts on all ranks").at_least(1).at_most(kMaxRows).usual(256);
  Size num_ep_ranks = option<std::int64_t>("num_ep_ranks", "Expert-parallel ranks").at_least(1).usual(8);
  Size tp_rank = option<std::int64_t>("tp_rank", "The rank whose experts are kept").per_call().usual(0);
  Size num_tp_ranks =
      option<std::int64_t>("num_tp_ranks", "Tensor-parallel ranks").at_least(1).at_most(1 << 16).usual(2);

  void infer(Call& call) const override {
    const TensorView& given = call.ranked(indices, 2);
    call.set(num_tokens, given.shape[0]);
    call.set(num_topk, given.shape[1]);
    call.set(dtype, given.dtype);
    require(call[tp_rank] < call[num_tp_ranks], "tp_rank is ", call[tp_rank],
            "; expected less than num_tp_ranks, ", call[num_tp_ranks]);
  }

  void layout(Layouts& layouts) const override {
    layouts.set(indices, layouts[dtype], {layouts.extent(num_tokens), layouts[num_topk]}).any_row_stride();
    layouts.set(masked_indices, layouts[dtype], {layouts.extent(num_tokens), layouts[num_topk]});
  }

  void prepare(Plan& plan) const override {
    require(plan[num_ep_ranks] <= plan[n], "num_ep_ranks is ", plan[num_ep_ranks], "; expected at most n, ",
            plan[n]);
    plan.add(0, "moe/mask_indices_by_tp.cu", "mask_by_tp", plan[dtype], plan[num_topk],
             plan[n] / plan[num_ep_ranks], plan[num_tp_ranks], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t slots = call[num_tokens] * call[num_topk];
    launches.add(0, dependent_launch(ceil_div(slots, kThreads), kThreads),
                 slots_of<const void>(call[indices]), call[masked_indices].data, slots,
                 static_cast<int>(call[tp_rank]));
  }

  void generate(const Call& call, host::Random& random) const override {
    random.fill_integers(call[indices], -1, call[n]);
  }

  void reference(const Call& call) const override {
    const auto renumber = [&]<class Id>(Id /*type*/) {
      for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
        for (std::int64_t k = 0; k < call[num_topk]; ++k) {
          const Id id = host::Elements(call[indices]).raw<Id>(token, k);
          host::Elements(call[masked_indices]).raw<Id>(token, k) =
              static_cast<Id>(local_id(id, call[n] / call[num_ep_ranks], call[tp_rank], call[num_tp_ranks]));
        }
      }
    };
    call[dtype] == DType::i64 ? renumber(std::int64_t{}) : renumber(std::int32_t{});
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=200 num_topk=9 n=72 tp_rank=1",
            "num_tokens=50 dtype=i32 n=100 num_tp_ranks=3 tp_rank=2"};
  }

 private:
  static constexpr std::int64_t kThreads = 256;
};

const Registration kMaskIndicesByTp = registration<MaskIndicesByTp>();

}  // namespace

void mask_indices_by_tp(Runtime& runtime, Stream stream, const TensorView& indices,
                        const RankOptions& options, const TensorView& masked_indices) {
  const auto& op = described<MaskIndicesByTp>();
  Call call(op);
  call.set(op.indices, indices);
  call.set(op.n, options.n);
  call.set(op.num_ep_ranks, options.num_ep_ranks);
  call.set(op.tp_rank, options.tp_rank);
  call.set(op.num_tp_ranks, options.num_tp_ranks);
  call.set(op.masked_indices, masked_indices);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
