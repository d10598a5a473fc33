// Bad values in device memory are reported, and padding never is.
#include <gmock/gmock.h>

#include <cmath>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// One element of a tensor, counted through its memory, gets a bad value and then one that is padding.
struct Plant {
  const char* operation;
  const char* settings;
  const char* tensor;
  std::int64_t element;
  double bad;
  std::optional<double> padding;
  FaultCause cause;
};

const HostCase& planted(const HostCase& inputs, const char* tensor, std::int64_t element, double value) {
  const TensorView& view = inputs.view(tensor);
  host::encode(view.dtype, value, static_cast<char*>(view.data) + element * size_of(view.dtype));
  return inputs;
}

using enum FaultCause;
constexpr const char* kPaged = "batch_size=3 s_kv=100 num_qo_heads=8 num_kv_heads=2 page_size=16";
constexpr const char* kTables =
    "batch_size=3 s_kv=100 num_qo_heads=8 num_kv_heads=2 page_size=16 has_block_tables=true";
constexpr const char* kPool = "num_tokens=40 batch=2 heads=1 has_state_pool=true num_slots=2";
constexpr const char* kPacked = "num_tokens=40 heads=1 has_cu_seqlens=true num_sequences=2";
constexpr const char* kDrafts =
    "num_tokens=2 batch=2 heads=1 has_state_pool=true index_columns=2 has_num_accepted_tokens=true";

// clang-format off
const Plant kPlants[] = {
    {"attention.paged_decode", kPaged, "indices", 1, 1e6, -1, bad_page},
    {"attention.paged_decode", kPaged, "indptr", 3, 1e6, -1, bad_offsets},
    {"attention.paged_decode", kPaged, "last_page_len", 2, 17, 0, bad_offsets},
    {"attention.paged_decode", kTables, "seq_lens", 2, 113, 0, bad_offsets},
    {"engram.engram_hash", "num_tokens=9", "vocab_sizes", 3, 0, {}, bad_size},
    {"gemm.fp8_masked", "m=64 n=128 k=256 num_groups=3", "masked_m", 2, 65, 0, bad_offsets},
    {"gemm.fp8_grouped", "m=256 n=128 k=256 num_groups=2", "m_indptr", 2, 257, -1, bad_offsets},
    {"gemm.fp8_grouped", "m=256 n=128 k=256 num_groups=2 grouping=group_ends", "group_ends", 1, 257, -1, bad_offsets},
    {"gemm.fp8_grouped", "m=256 n=128 k=256 num_groups=2 grouping=row_groups", "row_groups", 255, 2, -5, bad_group},
    {"kda.fwd", kPool, "state_indices", 1, 2, -3, bad_slot},
    {"kda.fwd", kPacked, "cu_seqlens", 2, 41, -1, bad_offsets},
    {"gdn.fwd", kPool, "state_indices", 1, 2, -3, bad_slot},
    {"gdn.fwd", kPacked, "cu_seqlens", 2, 41, -1, bad_offsets},
    {"gdn.decode", kPool, "state_indices", 1, 2, -3, bad_slot},
    {"kda.decode", kPool, "state_indices", 1, 2, -3, bad_slot},
    {"kda.decode", kPacked, "cu_seqlens", 2, 41, -1, bad_offsets},
    {"kda.decode", kDrafts, "num_accepted_tokens", 1, 3, 0, bad_slot},
    {"kda.decode", kDrafts, "state_indices", 3, 4, -1, bad_slot},
    {"moe.aux_fi", "num_tokens=9", "topk_idx", 5, 1e4, -7, bad_index},
    {"moe.group_count", "num_tokens=9000", "group_idx", 5, 1e4, -7, bad_index},
    {"moe.inplace_unique_group_indices", "num_tokens=9", "group_indices", 5, 1e4, -7, bad_index},
    {"moe.get_fused_mapping", "num_tokens=9", "topk_idx", 5, 1e4, -7, bad_index},
    {"moe.expand_to_fused", "num_tokens=9", "token_topk_to_pos", 5, 1e6, -7, bad_index},
    {"moe.expand_to_fused_with_sf", "num_tokens=9", "token_topk_to_pos", 5, 1e6, -7, bad_index},
    {"moe.reduce_fused", "num_tokens=9", "token_topk_to_pos", 5, 1e6, -7, bad_index},
    {"quant.per_channel_cast_fused", "num_tokens=272 hidden=256 gathers=true", "pos_to_token", 271, 1e6, -7, bad_index},
    {"quant.swiglu_forward_and_per_token_cast", "num_tokens=9 hidden=256 weighted=true", "pos_to_token_topk", 8, 1e6, -7, bad_index},
    {"quant.swiglu_backward_and_per_token_cast", "num_tokens=9 hidden=256", "pos_to_token_topk", 8, 1e6, -7, bad_index},
    {"quant.swiglu_backward_and_per_token_cast", "num_tokens=9 hidden=256", "token_topk_to_pos", 0, 9, -7, bad_index},
    {"quant.per_block_cast_lossless", "num_tokens=9 hidden=256", "x_sf", 5, 0x1p-30, NAN, rounded},
    {"quant.per_block_cast_lossless", "num_tokens=9 hidden=256", "x_sf", 5, 0.3, 0, rounded},
};
// clang-format on

TEST(Faults, EveryPlantNamesAnElementThatExists) {
  for (const Plant& plant : kPlants) {
    EXPECT_NO_THROW(
        EXPECT_LT(plant.element, HostCase(plant.operation, plant.settings).view(plant.tensor).numel()))
        << plant.operation;
  }
}

using FaultsGpu = GpuTest;

TEST_F(FaultsGpu, OneBadValueIsReportedAndPaddingIsNot) {
  for (const Plant& plant : kPlants) {
    SCOPED_TRACE(detail::concat(plant.operation, " ", plant.tensor));
    const HostCase inputs(plant.operation, plant.settings);
    const kit::Operation& op = inputs.call().operation();
    if (!ops::check_support(op.name(), op.settings_of(inputs.call().values), device_of().target).supported)
      continue;
    EXPECT_THAT(faults_of(planted(inputs, plant.tensor, plant.element, plant.bad)), ElementsAre(plant.cause));
    if (!plant.padding) continue;
    EXPECT_THAT(faults_of(planted(inputs, plant.tensor, plant.element, *plant.padding)), IsEmpty());
  }
}

TEST_F(FaultsGpu, TheCallersPaddingSlotIsNoFaultAndIsNotTouched) {
  for (const char* operation : {"kda.fwd", "kda.decode", "gdn.fwd", "gdn.decode"}) {
    for (const int slot : {0, 99}) {
      const HostCase inputs(operation, detail::concat(kPool, " padding_slot=", slot));
      planted(planted(inputs, "state_indices", 0, slot), "state_indices", 1, 1);
      EXPECT_THAT(faults_of(inputs), IsEmpty());
      EXPECT_TRUE(matches_reference(inputs));
    }
  }
}

constexpr const char* kOverfull = "num_tokens=700 num_experts=9 num_topk=6 num_expanded_tokens=100";

TEST_F(FaultsGpu, ACallerWhoPassesAStatusHandlesItAlone) {
  EXPECT_THAT(faults_of(HostCase("moe.get_fused_mapping", kOverfull)), ElementsAre(over_capacity));
  const HostCase with_status("moe.get_fused_mapping", detail::concat(kOverfull, " has_status=true"));
  EXPECT_THAT(faults_of(with_status), IsEmpty());
  EXPECT_EQ(results_of(with_status)["status"].get(0), 2);
}

TEST_F(FaultsGpu, AReplayPaddedWithNanIsNoFaultAndAPendingOneOutlastsTheCapture) {
  Runtime strict;
  const OwnedStream stream;
  const HostCase overfull("moe.get_fused_mapping", kOverfull);
  const HostCase padded("moe.top2_sum_gate", "num_tokens=9");
  host::Random::fill(padded.view("logits"), [] { return NAN; });
  DeviceCase faulty(strict, overfull), router(strict, padded);
  faulty.run(stream);
  synchronize(stream);
  const Graph graph(stream, [&] { router.run(stream); });
  EXPECT_TRUE(fails_with([&] { router.run(stream); }, ErrorCode::device_fault, {"moe.get_fused_mapping"}));
  graph.launch(stream);
  synchronize(stream);
  EXPECT_THAT(strict.take_faults(), IsEmpty());

  const Graph faulty_graph(stream, [&] { faulty.run(stream); });
  for (int replay = 0; replay < 2; ++replay) {
    faulty_graph.launch(stream);
    synchronize(stream);
    EXPECT_THAT(strict.take_faults(), ElementsAre(::testing::Field(&Fault::is_from_replay, true)));
  }
}

TEST_F(FaultsGpu, EachThreadSeesOnlyItsOwnStreams) {
  Runtime strict;
  const auto errors_of = [&](const char* settings) {
    const DeviceScope scope(0);
    const OwnedStream stream;
    const HostCase inputs("moe.get_fused_mapping", settings);
    DeviceCase device(strict, inputs);
    int errors = 0;
    for (int call = 0; call < 40; ++call) {
      errors += fails_with([&] { device.run(stream); }, ErrorCode::device_fault) ? 1 : 0;
      synchronize(stream);
    }
    return errors;
  };
  auto faulty = std::async(std::launch::async, errors_of, kOverfull);
  EXPECT_EQ(errors_of("num_tokens=700 num_experts=9 num_topk=6"), 0);
  EXPECT_EQ(faulty.get(), 20);
}

}  // namespace
}  // namespace cukiln::test
