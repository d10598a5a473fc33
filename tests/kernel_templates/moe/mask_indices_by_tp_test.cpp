#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kMaskByTp = "moe.mask_indices_by_tp";

TEST(MaskIndicesByTp, ReferenceRenumbersARanksExpertsDensely) {
  const HostCase inputs(kMaskByTp, "num_tokens=1 num_topk=9 n=8 num_ep_ranks=4 tp_rank=1");
  set_values(inputs, "indices", {0, 1, 2, 3, 4, 5, 6, 7, -3});
  EXPECT_EQ(ids_of(inputs.expected(), "masked_indices"), (Ids{-1, -1, 0, 1, -1, -1, 2, 3, -1}));
}

TEST(MaskIndicesByTp, RefusesMoreRanksThanExperts) {
  EXPECT_TRUE(refuses(kMaskByTp, "n=4", {"num_ep_ranks is 8"}));
}

using MaskIndicesByTpGpu = GpuTest;

TEST_F(MaskIndicesByTpGpu, FollowsTheFormulaPastNFromItsFunction) {
  const HostCase inputs(kMaskByTp, "num_tokens=4001 n=72 tp_rank=1");
  draw_from(inputs, "indices", {-9, 9, 71, 81, 0x1p32, 0x1p32 + 9, 0x1p50, 0x1p50 + 9});
  DeviceCase device(runtime(), inputs);
  const auto run = [&](std::int64_t rank) {
    moe::mask_indices_by_tp(runtime(), nullptr, view_of(device, "indices"),
                            {.n = 72, .num_ep_ranks = 8, .tp_rank = rank, .num_tp_ranks = 2},
                            view_of(device, "masked_indices"));
  };
  run(1);
  EXPECT_TRUE(passes(device.check(inputs.expected())));
  EXPECT_TRUE(fails_with([&] { run(2); }, ErrorCode::invalid_argument, {"tp_rank is 2"}));
}

}  // namespace
}  // namespace cukiln::test
