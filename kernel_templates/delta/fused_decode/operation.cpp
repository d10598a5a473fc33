#include "delta/fused_decode/operation.hpp"

#include "delta/fused_decode/arguments.cuh"

namespace cukiln::delta {

FusedDecode::FusedDecode(Rule rule, const char* name, const char* summary)
    : Operation(name, summary), has_scalar_gate(rule == Rule::gdn) {
  couple_rows();
  if (!has_scalar_gate) lower_bound.usual(-5);
  cpp("(FusedInputs inputs{x, g, beta, gate, cu_seqlens}, FusedWeights weights{conv_weight, conv_bias, "
      "A_log, dt_bias, "
      "norm_weight}, FusedOptions options{scale, lower_bound, eps, activation, allow_neg_eigval, "
      "state_v_first}, out, "
      "FusedStates states{conv_pool, state_pool, state_indices, num_accepted_tokens, padding_slot})");
  python("(x, g, beta, gate, conv_weight, norm_weight, conv_pool, state_pool, state_indices)");
  examples(
      {"batch=6 heads=1 num_slots=8 conv_weight_dtype=f32 has_conv_bias=true",
       "num_tokens=13 heads=2 value_heads=4 head_size=64 has_cu_seqlens=true num_sequences=7 index_columns=8 "
       "num_slots=56 has_num_accepted_tokens=true lower_bound=none state_v_first=false index_dtype=i64",
       "num_tokens=3 batch=2 heads=1 value_heads=3 width=2 conv_columns=4 dtype=f16 g_dtype=f32 "
       "state_dtype=bf16 "
       "conv_state_dtype=f32 has_norm_weight=false has_A_log=false has_dt_bias=false allow_neg_eigval=true "
       "scale=2"});
}

void FusedDecode::infer(Call& call) const {
  call.set(num_sequences, count_sequences(call, batch, cu_seqlens));
  const i64 key_channels = call[channels] - call[value_heads] * call[head_size];
  require(call[head_size] > 0 && key_channels > 0 && key_channels % (2 * call[head_size]) == 0, "x has ",
          call[channels], " channels; expected whole heads of ", call[head_size],
          " for q, as many for k, and ", call[value_heads], " for v");
  call.set(heads, key_channels / (2 * call[head_size]));
  require(call.has(state_indices), "state_indices is missing");
  call.set(index_dtype, call[state_indices].dtype);
  call.set(has_drafts, call[state_indices].rank == 2);
  if (call[has_drafts]) {
    call.set(index_columns, call[state_indices].shape[1]);
    require(call[index_columns] > 0, "state_indices has no columns; expected at least 1");
    if (!call.has(cu_seqlens))
      check_room_for_drafts(*this, call[width], call[conv_columns], call[num_tokens]);
  }
  check_filter_states(*this, call[width], call[conv_columns], call[dtype], call[conv_state_dtype]);
  require(call[lower_bound] <= 0 && call[lower_bound] >= -1e30, "lower_bound is ", call[lower_bound],
          "; expected a number from -1e30 to 0");
  require(call[eps] >= 0, "eps is ", call[eps], "; expected at least 0");
}

void FusedDecode::prepare(Plan& plan) const {
  require(plan[value_heads] % plan[heads] == 0, "value_heads is ", plan[value_heads],
          "; expected a multiple of heads, ", plan[heads]);
  require(plan[has_drafts] || !plan.has(accepted),
          "num_accepted_tokens needs state_indices with a column for each token");
  const i64 group = plan[value_heads] / plan[heads];
  const auto add = [&](Variant variant, i64 blocks) {
    plan.add(
        variant, "fused_decode", plan[head_size],
        plan[has_lower_bound] ? "Gate::lower_bound" : "Gate::softplus", has_scalar_gate, plan[dtype],
        plan[g_dtype], plan[beta_dtype], plan[state_dtype], plan[value_first],
        device_type("cukiln::FilterStep", plan[conv_dtype], plan[conv_state_dtype], plan[width], true),
        plan[norm_dtype], plan[activation] == Activation::silu, plan[has_drafts],
        device_type("cukiln::delta::Team", group, blocks, group * blocks > 1 && fits_cluster(plan, blocks)));
  };
  add(kWholeHeads, 1);
  if (fits_cluster(plan, 2)) add(kHalfHeads, 2);
}

bool FusedDecode::fits_cluster(const Plan& plan, i64 blocks_of_head) const {
  return plan.capabilities().has(Capability::clusters) &&
         plan[value_heads] / plan[heads] * blocks_of_head <= kMostClusterBlocks;
}

void FusedDecode::bind(const Call& call, Launches& launches) const {
  const Plan& plan = launches.plan();
  // Halves repeat the convolution, and pay only while most SMs are idle. With keys first they change the
  // order of sums.
  const bool is_small =
      !plan.is_batch_invariant() && 4 * call[num_sequences] * call[value_heads] <= launches.sm_count();
  const i64 parts = fits_cluster(plan, 2) ? plan.get_or(head_blocks, is_small ? 2 : 1) : 1;
  const i64 teams = call[num_sequences] * call[heads];
  const i64 blocks = fits_cluster(plan, parts) ? call[value_heads] / call[heads] * parts : 1;
  require(teams * blocks < i64{1} << 31, call[num_sequences], " sequences are too many for one launch");
  launches.add(parts == 2 ? kHalfHeads : kWholeHeads,
               {.grid = teams * blocks,
                .block = 2 * call[head_size],
                .shared_bytes = 4 * call[head_size] * call[head_size] / parts,
                .cluster = blocks,
                .pdl = true},
               problem_of(call, launches),
               Surroundings{.x = {call.data(x), call[x].strides[0], call[x].strides[1], call[head_size]},
                            .filter_weights = {call.data(conv_weight), call.data(conv_bias)},
                            .filter_states = filter_states_of(call[conv_pool]),
                            .gate = rows_of(call[gate]),
                            .norm_weight = call.data(norm_weight),
                            .norm_eps = call.narrow(eps),
                            .accepted = Sequences::integers_of(call[accepted]),
                            .key_heads = call.narrow(heads)});
}

Problem FusedDecode::problem_of(const Call& call, const Launches& launches) const {
  Problem problem{};
  problem.g = rows_of(call[g]);
  problem.beta = rows_of(call[beta]);
  problem.out = rows_of(call[out]);
  problem.a_log = call.data(a_log);
  problem.dt_bias = call.data(dt_bias);
  problem.offsets = Sequences::integers_of(call[cu_seqlens]);
  problem.initial =
      problem.final = {call.data(state_pool), call[state_pool].strides[0], call[num_slots],
                       Sequences::integers_of(call[state_indices]), call.values.get_or(padding_slot, -1)};
  problem.tokens = call.narrow(num_tokens);
  problem.scale =
      static_cast<float>(call.values.get_or(scale, 1 / std::sqrt(static_cast<double>(call[head_size]))));
  problem.lower_bound = call.narrow(lower_bound);
  problem.normalises = true;
  problem.beta_sigmoid_factor = call[doubles_beta] ? 2 : 1;
  problem.faults = launches.faults();
  return problem;
}

void FusedDecode::derive(Values& values) const {
  values[cu_seqlens.given()] ? values.set(batch, 1) : values.set(num_sequences, values[batch]);
  if (values.has(index_columns)) values.set(has_drafts, true);
  if (values[has_drafts]) values.set(index_columns, values.get_or(index_columns, 1));
  const i64 columns = values.get_or(index_columns, 1);
  values.set(num_slots, values.get_or(num_slots, values[num_sequences] * columns));
  values.set(conv_columns, values.get_or(conv_columns, values[width] - 2 + columns));
}

void FusedDecode::generate(const Call& call, host::Random& random) const {
  Operation::generate(call, random);
  Sequences::fill_slots(call[state_indices], call[num_slots], random);
  if (call.has(cu_seqlens)) draw_offsets(call[cu_seqlens], call[num_tokens], random);
}

host::Tolerance FusedDecode::tolerance(const Values& values, const TensorInfo& tensor) const {
  if (tensor.index == conv_pool.index()) return {};
  return {.rms = values[tensor.index == out.index() ? dtype : state_dtype] == DType::f32 ? 1e-5 : 3e-4};
}

Cost FusedDecode::cost(const Call& call) const {
  const i64 matrix = call[value_heads] * call[head_size] * call[head_size];
  const i64 unused_matrices = 2 * call[num_slots] - call[num_sequences] - call[state_indices].numel();
  const i64 unused_columns = 2 * (call[num_slots] - call[num_sequences]) * call[conv_columns];
  Cost total = Operation::cost(call);
  total.bytes -= static_cast<double>(unused_matrices * matrix * size_of(call[state_dtype]) +
                                     unused_columns * call[channels] * size_of(call[conv_state_dtype]));
  total.flops = static_cast<double>(6 * matrix * call[batch] * call[num_tokens]);
  return total;
}

namespace {

struct KdaFusedDecode final : FusedDecode {
  KdaFusedDecode()
      : FusedDecode(Rule::kda, "kda.fused_decode",
                    "The convolution, kda.decode and the gated norm in one launch") {}
};

struct GdnFusedDecode final : FusedDecode {
  GdnFusedDecode()
      : FusedDecode(Rule::gdn, "gdn.fused_decode",
                    "The convolution, gdn.decode and the gated norm in one launch") {}
};

const Registered<KdaFusedDecode> kKdaFusedDecode;
const Registered<GdnFusedDecode> kGdnFusedDecode;

}  // namespace
}  // namespace cukiln::delta
