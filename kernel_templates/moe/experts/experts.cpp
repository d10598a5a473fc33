#include "moe/experts/experts.hpp"

#include "moe/experts/arguments.cuh"

namespace cukiln::moe {
namespace {

enum Variant {
  kDispatchFew,
  kLocalize,
  kMapping,
  kExpand,
  kGateUp,
  kDown,
  kSharedGateUp,
  kSharedDown,
  kReduce,
  kReduceFew
};
constexpr i64 kThreads = 128;
/// Up to here one launch, in which every warp reads all ids, beats the two or three that sort them.
constexpr i64 kFewSlots = 512;
/// The columns in a 16-byte word, and the words that a lane should move or sum.
constexpr i64 kRun = 8, kLaneWords = 4;

i64 lane_words(i64 hidden) { return words_per_lane(hidden / kRun, kLaneWords); }
i64 pieces_of_row(i64 hidden, i64 words) { return ceil_div(hidden, words * kWarp * kRun); }

TensorView take(Launches& launches, DType dtype, std::initializer_list<i64> shape) {
  const TensorView layout(nullptr, dtype, shape);
  return layout.at(launches.workspace(static_cast<i64>(layout.storage_bytes())));
}

void embed(Plan& plan, Variant id, const char* name, const std::string& settings) {
  const Operation& operation = find_operation(name);
  plan.embed(id, operation, operation.parse(split_settings(settings)));
}

/// Binds an embedded operation, whose tensors and per-call settings go by name.
void run(Launches& launches, Variant id, std::initializer_list<std::pair<const char*, TensorView>> tensors,
         std::initializer_list<std::pair<const char*, i64>> settings) {
  const Plan& plan = launches.plan().embedded(id);
  const Operation& operation = plan.operation();
  Call call(operation);
  for (const int field : operation.fixed_fields()) {
    if (plan.values().has(field)) call.values.set_bits(field, plan.values().bits(field));
  }
  for (const auto& [name, view] : tensors) call.set_list(operation.tensor(name).index, {&view, view ? 1 : 0});
  for (const auto& [name, value] : settings) call.values.set_bits(operation.field(name).index, value);
  launches.embed(id, call);
}

}  // namespace

ExpertSteps::ExpertSteps(const Status& reports, const Size& tokens, Formula slots)
    : status(reports), num_tokens(tokens), token_slots(std::move(slots)) {
  op.couple_rows();
  for (const Tensor& tensor : {x, out}) tensor.any_row_stride().aligned(16);
  for (const Tensor& weights : {shared_gate_proj, shared_up_proj, shared_down_proj})
    weights.when(!!shared_width);
  for (const Tensor& weights :
       {gate_up_proj, down_proj, shared_gate_proj, shared_up_proj, shared_down_proj}) {
    weights.any_row_stride().aligned(16).drawn([](const TensorView& view, const Call&, host::Random& random) {
      random.fill_normal(view, 0, 1 / std::sqrt(static_cast<double>(view.shape[view.rank - 1])));
    });
  }
}

void ExpertSteps::check(const Call& call) const {
  const int given =
      int{call.has(shared_gate_proj)} + int{call.has(shared_up_proj)} + int{call.has(shared_down_proj)};
  op.require(given % 3 == 0, given,
             " of shared_gate_proj, shared_up_proj and shared_down_proj are given; expected all or none");
}

void ExpertSteps::prepare(Plan& plan) const {
  op.require(!plan.has(shared_logits) || plan[shared_width] != 0, "shared_logits needs a shared expert");
  const i64 slots = token_slots(plan), words = lane_words(plan[hidden]);
  const std::string ids = device_type("LocalIds", plan[num_experts], plan[map_size], slots);
  plan.add(kDispatchFew, "dispatch_few", ids, plan[hidden], kThreads);
  if (plan[map_size] != 0) plan.add(kLocalize, "localize_ids", ids, kThreads);
  embed(plan, kMapping, "moe.get_fused_mapping",
        concat("num_topk=", slots, " num_experts=", plan[num_experts],
               " has_status=", plan.has(status.word) ? "true" : "false"));
  plan.add(kExpand, {"expand_to_fused", "../expand_to_fused/kernel.cu"}, 2 * plan[hidden], 16, words, 0,
           slots, kThreads);

  const auto add_products = [&](Variant first, Variant second, const char* name, i64 width,
                                std::string rest) {
    if (plan.has(tile_m)) rest += concat(" tile_m=", plan[tile_m]);
    embed(plan, first, name, concat("has_up=true n=", width, " k=", plan[hidden], rest));
    embed(plan, second, name, concat("n=", plan[hidden], " k=", width, rest));
  };
  add_products(kGateUp, kDown, "gemm.bf16_grouped", plan[intermediate],
               concat(" grouping=group_ends num_groups=", plan[num_experts]));
  if (plan[shared_width] != 0) add_products(kSharedGateUp, kSharedDown, "gemm.bf16", plan[shared_width], "");

  const auto add_reduction = [&](Variant id, i64 unroll, i64 batch) {
    plan.add(id, {"reduce_fused", "../reduce_fused/kernel.cu"}, DType::bf16, DType::bf16, plan[hidden], slots,
             kRun, unroll, std::min(slots, batch), kThreads, plan[shared_width] != 0);
  };
  add_reduction(kReduce, words, 1);
  // Few tokens cannot fill the GPU, so each warp takes less of a row and reads all its slots at once.
  add_reduction(kReduceFew, 1, 10);
}

TensorView ExpertSteps::dispatch(const Call& call, Launches& launches, const TensorView& ids,
                                 const TensorView& rows, const TensorView& positions) const {
  const i64 slots = ids.numel();
  const TensorView ends = take(launches, DType::i32, {call[num_experts]});
  const SlotIds given{slots_of<const i64>(ids), call.data(expert_map), status.sink(call, launches),
                      static_cast<unsigned>(slots)};
  if (slots <= kFewSlots) {
    const i64 warps = slots * pieces_of_row(call[hidden], kDispatchedWords) + call[num_experts];
    launches.add(kDispatchFew, launch_of_warps(warps, kThreads), given,
                 DispatchArguments{call.data(x), call[x].strides[0], data_of<bf16>(rows),
                                   data_of<int>(positions), data_of<int>(ends)});
    return ends;
  }
  TensorView local_ids = ids;
  if (call.has(expert_map)) {
    local_ids = take(launches, DType::i64, {ids.shape[0], ids.shape[1]});
    launches.add(kLocalize, dependent_launch(ceil_div(slots, kThreads), kThreads), given, local_ids.data);
  }
  run(launches, kMapping,
      {{"topk_idx", local_ids},
       {"status", call[status.word]},
       {"token_topk_to_pos", positions},
       {"expert_end", ends},
       {"expert_start", take(launches, DType::i32, {call[num_experts]})},
       {"num_tokens_per_expert", take(launches, DType::i32, {call[num_experts]})},
       {"pos_to_expert", take(launches, DType::i32, {slots})},
       {"pos_to_token", take(launches, DType::i32, {slots})},
       {"pos_to_token_topk", take(launches, DType::i32, {slots})}},
      {{"num_expanded_tokens", slots}, {"mark_tail", 0}});
  // No row is checked for padding, since the products read only those in use.
  launches.add(
      kExpand,
      launch_of_warps(call[num_tokens] * pieces_of_row(call[hidden], lane_words(call[hidden])), kThreads),
      ExpandArguments{.x = call.data(x),
                      .x_stride_bytes = 2 * call[x].strides[0],
                      .out = data_of<char>(rows),
                      .token_topk_to_pos = slots_of<const int>(positions),
                      .tokens = call.narrow(num_tokens),
                      .capacity = static_cast<int>(slots),
                      .rows_per_token = 0});
  return ends;
}

void ExpertSteps::reduce(const Call& call, Launches& launches, const TensorView& rows,
                         const TensorView& positions, const TensorView& weights) const {
  const auto warps = [&](i64 words) { return call[num_tokens] * pieces_of_row(call[hidden], words); };
  const bool is_few = warps(1) <= i64{32} * launches.sm_count();
  launches.add(is_few ? kReduceFew : kReduce,
               launch_of_warps(warps(is_few ? 1 : lane_words(call[hidden])), kThreads),
               ReduceArguments{.x = rows.data,
                               .x_stride = call[hidden],
                               .topk_weights = slots_of<const float>(weights),
                               .token_topk_to_pos = slots_of<const int>(positions),
                               .out = call.data(out),
                               .out_stride = call[out].strides[0],
                               .out_logits = call.data(shared_logits),
                               .tokens = call.narrow(num_tokens),
                               .capacity = static_cast<int>(rows.shape[0])});
}

void ExpertSteps::bind(const Call& call, Launches& launches, const TensorView& ids,
                       const TensorView& weights) const {
  const i64 slots = ids.numel();
  op.require(slots <= 1 << 30, "there are ", slots, " slots; expected at most 2^30");
  if (slots == 0) return;
  // The second product's results take the place of the first one's inputs.
  const TensorView rows = take(launches, DType::bf16, {slots, call[hidden]});
  const TensorView activated = take(launches, DType::bf16, {slots, call[intermediate]});
  const TensorView positions = take(launches, DType::i32, {ids.shape[0], ids.shape[1]});
  const TensorView ends = dispatch(call, launches, ids, rows, positions);

  TensorView gate = call[gate_up_proj];
  gate.shape[1] = call[intermediate];
  const TensorView up =
      gate.at(gate.data == nullptr ? nullptr : data_of<char>(gate) + 2 * gate.shape[1] * gate.strides[1]);
  const i64 expected_m = ceil_div(slots, id_count(call));
  run(launches, kGateUp, {{"a", rows}, {"b", gate}, {"up", up}, {"group_ends", ends}, {"out", activated}},
      {{"enable_pdl", 1}, {"expected_m", expected_m}});
  run(launches, kDown, {{"a", activated}, {"b", call[down_proj]}, {"group_ends", ends}, {"out", rows}},
      {{"enable_pdl", 1}, {"expected_m", expected_m}});

  if (call[shared_width] != 0) {
    const TensorView shared = take(launches, DType::bf16, {call[num_tokens], call[shared_width]});
    run(launches, kSharedGateUp,
        {{"a", call[x]}, {"b", call[shared_gate_proj]}, {"up", call[shared_up_proj]}, {"out", shared}},
        {{"enable_pdl", 1}});
    run(launches, kSharedDown, {{"a", shared}, {"b", call[shared_down_proj]}, {"out", call[out]}},
        {{"enable_pdl", 1}});
  }
  reduce(call, launches, rows, positions, weights);
}

}  // namespace cukiln::moe
