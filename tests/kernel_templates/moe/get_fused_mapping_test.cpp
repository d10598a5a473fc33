#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kMapping = "moe.get_fused_mapping";

/// The maps invert each other, and each expert's rows are in ascending flat index and end in its padding.
void expect_consistent_maps(const HostCase& results, std::int64_t slots, std::int64_t alignment) {
  const Ids ids = ids_of(results, "topk_idx");
  const Ids positions = ids_of(results, "token_topk_to_pos");
  const Ids starts = ids_of(results, "expert_start");
  Ids next = starts;
  Ids experts(results.view("pos_to_expert").numel(), -1);
  Ids tokens = experts;
  Ids flat = experts;
  for (std::int64_t slot = 0; slot < std::ssize(ids); ++slot) {
    ASSERT_EQ(positions[slot], ids[slot] < 0 ? -1 : next[ids[slot]]++) << "slot " << slot;
    if (ids[slot] < 0) continue;
    experts.at(positions[slot]) = ids[slot];
    tokens[positions[slot]] = slot / slots;
    flat[positions[slot]] = slot;
  }
  EXPECT_EQ(ids_of(results, "pos_to_expert"), experts);
  EXPECT_EQ(ids_of(results, "pos_to_token"), tokens);
  EXPECT_EQ(ids_of(results, "pos_to_token_topk"), flat);
  const Ids ends = ids_of(results, "expert_end");
  for (std::size_t expert = 0; expert < starts.size(); ++expert) {
    ASSERT_EQ(starts[expert], expert == 0 ? 0 : ends[expert - 1]);
    ASSERT_EQ(ends[expert], kit::round_up(next[expert], alignment));
  }
}

/// Runs `solve` on random routings: even, all on one expert, on a few experts, and empty.
template <class Solve>
void check_random_routings(Solve solve) {
  host::Random random(3);
  for (const auto& [experts, slots, alignment] : {std::array{9, 6, 16}, {256, 8, 128}, {1024, 32, 1}}) {
    const double last = experts - 1;
    for (const std::vector<double>& used : {std::vector<double>{}, {3}, {-1, -1, 0, 5, last}, {-1}}) {
      const std::string settings =
          concat("num_tokens=", random.integer(1, 1 << random.integer(3, 14)), " num_experts=", experts,
                 " num_topk=", slots, " alignment=", alignment);
      SCOPED_TRACE(settings);
      const HostCase inputs(kMapping, settings, random.bits());
      if (!used.empty()) draw_from(inputs, "topk_idx", used);
      expect_consistent_maps(solve(inputs), slots, alignment);
    }
  }
}

TEST(GetFusedMapping, ReferenceMapsInvertEachOther) {
  check_random_routings([](const HostCase& inputs) { return inputs.expected(); });
}

TEST(GetFusedMapping, ReferenceDropsWhatDoesNotFit) {
  const HostCase inputs(
      kMapping, "num_tokens=3 num_topk=2 num_experts=2 num_expanded_tokens=4 layout=masked has_status=true");
  set_values(inputs, "topk_idx", {1, 7, 1, 0, 1, -1});
  const HostCase results = inputs.expected();
  EXPECT_EQ(ids_of(results, "token_topk_to_pos"), (Ids{2, -1, 3, 0, -1, -1}));
  EXPECT_EQ(ids_of(results, "num_tokens_per_expert"), (Ids{1, 2}));
  EXPECT_EQ(status_of(results), moe::bad_index | moe::over_capacity);
}

TEST(GetFusedMapping, NeedsNoMoreThanTheStatedWorkspace) {
  for (const char* name : {kMapping, "moe.aux_fi"}) {
    const kit::Operation& op = kit::find_operation(name);
    for (const int experts : {1, 33, 1024}) {
      const kit::Values values =
          op.usual({{"num_tokens", "100000000"}, {"num_experts", std::to_string(experts)}});
      const kit::Plan plan(op, values, Target::for_gpu(90), false);
      kit::Launches launches(plan, 1000, {}, true);
      op.bind(kit::ShapeOnlyCall(op, values).call, launches);
      EXPECT_LE(launches.workspace_bytes(), moe::workspace_bytes(experts));
    }
  }
}

using GetFusedMappingGpu = GpuTest;

TEST_F(GetFusedMappingGpu, MapsInvertEachOther) {
  check_random_routings([](const HostCase& inputs) { return results_of(inputs); });
}

TEST_F(GetFusedMappingGpu, GivesTheSameBitsOnAnySmBudget) {
  const HostCase inputs(kMapping, "num_tokens=30000 num_experts=9 num_topk=6 alignment=16");
  for (const int budget : {1, 2, 31, 112, 0}) {
    ops::set_sm_budget(runtime(), budget);
    EXPECT_TRUE(matches_reference(inputs)) << budget << " SMs";
  }
}

TEST_F(GetFusedMappingGpu, DropsAndReportsBadIdsAndOverflow) {
  for (const char* sizes : {"num_tokens=20 num_expanded_tokens=18", "num_tokens=2000 num_expanded_tokens=999",
                            "num_tokens=2000 num_expanded_tokens=0"}) {
    for (const char* layout : {"contiguous", "masked"}) {
      const HostCase inputs(
          kMapping, concat(sizes, " num_experts=9 num_topk=6 alignment=16 has_status=true layout=", layout));
      draw_from(inputs, "topk_idx", {0, 2, 8, -1, -2, 9, 0x1p32});
      EXPECT_TRUE(matches_reference(inputs)) << sizes << " " << layout;
      EXPECT_EQ(status_of(results_of(inputs)), moe::bad_index | moe::over_capacity);
    }
  }
}

TEST_F(GetFusedMappingGpu, RunsFromItsFunction) {
  const HostCase inputs(kMapping, "num_tokens=2000 num_experts=9 num_topk=6 alignment=16");
  DeviceCase device(runtime(), inputs);
  moe::get_fused_mapping(runtime(), nullptr, view_of(device, "topk_idx"), {.num_experts = 9, .alignment = 16},
                         maps_of(device), device.call().workspace);
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

}  // namespace
}  // namespace cukiln::test
