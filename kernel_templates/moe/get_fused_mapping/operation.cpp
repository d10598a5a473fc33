#include "moe/fused_maps.hpp"

namespace cukiln::moe {
namespace {

struct GetFusedMapping final : Operation {
  enum Variant { kCount, kPlace };

  Size num_tokens = count("num_tokens", "Rows of topk_idx").usual(8001);
  Size num_topk = size("num_topk", "Columns of topk_idx").at_most(1 << 16).usual(8);
  Size num_experts = integer("num_experts", "Experts").between(1, kMaxExperts).usual(32);
  Flag mark_tail =
      flag("mark_tail", "False leaves the maps unwritten past the last expert's end", true).per_call();
  Size one_launch_slots = tunable("one_launch_slots", "The most slots for one launch", {0, 1024, 3072});
  Status status{*this};
  BufferMaps maps{status, num_tokens, num_topk, num_experts};
  Tensor topk_idx = input("topk_idx", "Experts or -1", DType::i64, {num_tokens, num_topk})
                        .any_row_stride()
                        .integers(-1, num_experts);
  Tensor host_counts =
      inout("host_counts", "Also receives num_tokens_per_expert; meant for pinned host memory", DType::i32,
            {num_experts})
          .optional();

  GetFusedMapping()
      : Operation("moe.get_fused_mapping", "Gives every valid slot a row in a buffer grouped by expert") {
    couple_rows();
    cpp("(topk_idx, MappingOptions options{num_experts = 0, alignment, layout, host_counts}, " + kFusedMaps +
        ", workspace, status = {})");
    cpp("allocate_fused_maps(topk_idx, MappingOptions options, capacity: num_expanded_tokens, allocate) -> "
        "FusedMaps");
    python("_*(topk_idx, num_experts, num_expanded_tokens, alignment)");
    examples({"num_tokens=700 num_experts=9 num_topk=6 alignment=16",
              "num_tokens=33 num_experts=256 alignment=128 mark_tail=false has_host_counts=true",
              "num_tokens=3000 num_experts=1024 num_topk=32",
              "num_tokens=700 num_experts=9 num_topk=6 alignment=16 num_expanded_tokens=2001 has_status=true",
              "num_tokens=100 num_experts=9 num_topk=6 alignment=16 layout=masked num_expanded_tokens=576 "
              "has_status=true"});
  }

  void derive(Values& values) const override { maps.derive(values); }

  void prepare(Plan& plan) const override {
    plan.add(kCount, {"count_by_block", "../count_ids/kernel.cu"}, DType::i32, plan[num_experts],
             plan[num_topk], BufferMaps::placing_threads(plan[num_experts]));
    maps.add_placing(plan, kPlace);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 slots = call[topk_idx].numel(), threads = BufferMaps::placing_threads(call[num_experts]);
    const auto ids = slots_of<const i64>(call[topk_idx]);
    MapArguments arguments = maps.arguments(call, launches);
    arguments.host_counts = call.data(host_counts);
    // The blocks that have no slots of their own mark padding.
    const i64 marking_blocks =
        std::clamp<i64>(ceil_div(call[maps.capacity], threads), 1, launches.sm_count());
    Chunks chunks = chunks_of(slots, 1);
    if (slots > std::min(launches.plan().get_or(one_launch_slots, slots), threads * kTileSlotsPerThread)) {
      // Every block reads the whole table of counts, so with many experts fewer blocks finish sooner.
      const auto balanced = static_cast<i64>(std::sqrt(32 * slots / call[num_experts])) + 1;
      chunks = chunks_of(slots, std::min(balanced, counting_blocks(slots, threads, launches.sm_count())));
      chunks.table = launches.workspace<int>(chunks.count * call[num_experts] * 4);
      launches.add(kCount, dependent_launch(chunks.count, threads), ids, chunks, chunks.table, 1.0,
                   FaultSink{});
    }
    launches.add(kPlace, dependent_launch(std::max<i64>(chunks.count, marking_blocks), threads), ids, chunks,
                 arguments, /*ids_are_ready=*/chunks.table != nullptr, call[mark_tail]);
  }

  void reference(const Call& call) const override {
    maps.reference(call, call[topk_idx]);
    if (call.has(host_counts)) host::copy(call[maps.num_tokens_per_expert], call[host_counts]);
  }

  void erase_unspecified(const Call& call) const override {
    if (call[mark_tail]) return;
    const i64 end =
        std::clamp<i64>(data_of<int>(call[maps.expert_end])[call[num_experts] - 1], 0, call[maps.capacity]);
    for (const Tensor& map : {maps.pos_to_expert, maps.pos_to_token, maps.pos_to_token_topk}) {
      std::fill_n(data_of<int>(call[map]) + end, call[maps.capacity] - end, 0);
    }
  }
};

const Registered<GetFusedMapping> kGetFusedMapping;

}  // namespace
}  // namespace cukiln::moe
