#include "moe/fused_maps.hpp"

namespace cukiln::moe {
namespace {

class GetFusedMapping final : public WithFusedMaps<ReportingOperation> {
 public:
  GetFusedMapping()
      : WithFusedMaps("moe.get_fused_mapping", "Gives every valid slot a row in a buffer grouped by expert") {
    couple_rows();
  }

  TensorField topk_idx = input("topk_idx", "Experts or -1, i64 (num_tokens, num_topk)");

  TensorField host_counts =
      inout("host_counts", "Also receives num_tokens_per_expert; meant for pinned host memory").optional();

  Size num_tokens = count("num_tokens", "Rows of topk_idx").usual(8001);
  Size num_topk = size("num_topk", "Columns of topk_idx").at_most(1 << 16).usual(8);
  Size num_experts =
      option<std::int64_t>("num_experts", "Experts").at_least(1).at_most(kMaxExperts).usual(32);
  Field<bool> mark_tail =
      option<bool>("mark_tail", "False leaves the maps unwritten past the last expert's end")
          .per_call()
          .defaults_to(true);
  Field<bool> has_host_counts = presence("has_host_counts", host_counts);
  Size one_launch_slots = tunable("one_launch_slots", "The most slots for one launch", {0, 1024, 3072});

  void infer(Call& call) const override {
    const TensorView& ids = call.ranked(topk_idx, 2);
    call.set(num_tokens, ids.shape[0]);
    call.set(num_topk, ids.shape[1]);
  }

  void derive(Values& values) const override {
    derive_capacity(values, values[num_tokens], values[num_topk], values[num_experts]);
  }

  void layout(Layouts& layouts) const override {
    layouts.set(topk_idx, DType::i64, {layouts.extent(num_tokens), layouts[num_topk]}).any_row_stride();
    lay_out_maps(layouts, layouts.extent(num_tokens), layouts[num_topk], layouts[num_experts]);
    if (layouts[has_host_counts]) layouts.set(host_counts, DType::i32, {layouts[num_experts]});
    lay_out_status(layouts);
  }

  void prepare(Plan& plan) const override {
    plan.add(kCount, "moe/count_ids.cu", "count_by_block", DType::i32, plan[num_experts], plan[num_topk],
             placing_threads(plan[num_experts]));
    add_placing(plan, kPlace, plan[num_experts], plan[num_topk]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t slots = call[num_tokens] * call[num_topk];
    const std::int64_t threads = placing_threads(call[num_experts]);
    const auto ids = slots_of<const std::int64_t>(call[topk_idx]);
    MapArguments maps = map_arguments(call, launches, slots, call[num_experts]);
    maps.host_counts = data_of<int>(call[host_counts]);
    // The blocks that have no slots of their own mark padding.
    const std::int64_t marking_blocks =
        std::clamp<std::int64_t>(ceil_div(call[capacity], threads), 1, launches.sm_count());
    Chunks chunks = chunks_of(slots, 1);
    if (slots >
        std::min(launches.plan().values().get_or(one_launch_slots, slots), threads * kTileSlotsPerThread)) {
      chunks = chunks_of(slots, placing_blocks(slots, call[num_experts], launches.sm_count()));
      chunks.table = launches.workspace<int>(chunks.count * call[num_experts] * 4);
      launches.add(kCount, dependent_launch(chunks.count, threads), ids, chunks, chunks.table, 1.0,
                   FaultSink{});
    }
    launches.add(kPlace, dependent_launch(std::max<std::int64_t>(chunks.count, marking_blocks), threads), ids,
                 chunks, maps, /*ids_are_ready=*/chunks.table != nullptr, call[mark_tail]);
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    random.fill_integers(call[topk_idx], -1, call[num_experts]);
  }

  void reference(const Call& call) const override {
    reference_maps(call, call[topk_idx]);
    if (call.has(host_counts)) host::copy(call[num_tokens_per_expert], call[host_counts]);
  }

  void erase_unspecified(const Call& call) const override {
    if (call[mark_tail]) return;
    const std::int64_t end =
        std::clamp<std::int64_t>(data_of<int>(call[expert_end])[call[num_experts] - 1], 0, call[capacity]);
    for (const TensorField& map : {pos_to_expert, pos_to_token, pos_to_token_topk}) {
      std::fill_n(data_of<int>(call[map]) + end, call[capacity] - end, 0);
    }
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=700 num_experts=9 num_topk=6 alignment=16",
        "num_tokens=33 num_experts=256 alignment=128 mark_tail=false has_host_counts=true",
        "num_tokens=3000 num_experts=1024 num_topk=32",
        "num_tokens=700 num_experts=9 num_topk=6 alignment=16 num_expanded_tokens=2001 has_status=true",
        "num_tokens=100 num_experts=9 num_topk=6 alignment=16 layout=masked num_expanded_tokens=576 "
        "has_status=true",
    };
  }

 private:
  enum Variant { kCount, kPlace };
};

const Registration kGetFusedMapping = registration<GetFusedMapping>();

Call mapping_call(const TensorView& topk_idx, const MappingOptions& options) {
  const auto& op = described<GetFusedMapping>();
  Call call(op);
  call.set(op.topk_idx, topk_idx);
  call.set(op.num_experts, options.num_experts);
  call.set(op.alignment, options.alignment);
  call.set(op.buffer_layout, options.layout);
  call.set(op.host_counts, options.host_counts);
  return call;
}

}  // namespace

FusedMaps allocate_fused_maps(const TensorView& topk_idx, const MappingOptions& options,
                              std::int64_t capacity, const Allocate& allocate) {
  const auto& op = described<GetFusedMapping>();
  Call call = mapping_call(topk_idx, options);
  call.set(op.capacity, capacity);
  return op.allocate_maps(OutputAllocator(call, allocate));
}

void get_fused_mapping(Runtime& runtime, Stream stream, const TensorView& topk_idx,
                       const MappingOptions& options, const FusedMaps& maps, Workspace workspace,
                       const TensorView& status) {
  const auto& op = described<GetFusedMapping>();
  Call call = mapping_call(topk_idx, options);
  op.set_maps(call, maps);
  call.set(op.status, status);
  call.workspace = workspace;
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
