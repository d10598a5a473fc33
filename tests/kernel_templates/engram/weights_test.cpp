#include <cukiln/ops/engram.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

using EngramWeightsGpu = GpuTest;

TEST_F(EngramWeightsGpu, FusesTheGains) {
  NamedTensors t("engram.fused_weight", "hidden=7168");
  engram::fused_weight(runtime(), nullptr, t["weight_hidden"], t["weight_embed"], t["weight_fused"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(EngramWeightsGpu, ReducesAnyNumberOfPartials) {
  for (const int rows : {1, 7, 114, 132, 148}) {
    NamedTensors t("engram.grad_w_reduce", detail::concat("hidden=200 num_partials=", rows));
    engram::grad_w_reduce(runtime(), nullptr, t["grad_w_partial"], t["weight_hidden"], t["weight_embed"],
                          t["grad_weight_hidden"], t["grad_weight_embed"]);
    EXPECT_TRUE(t.are_right()) << rows;
  }
}

TEST_F(EngramWeightsGpu, GivesTiedGainsBothGradients) {
  const HostCase inputs("engram.grad_w_reduce", "hidden=200 num_partials=3");
  fill_with(inputs.view("grad_w_partial"), 1);
  fill_with(inputs.view("weight_hidden"), 2);
  fill_with(inputs.view("weight_embed"), 2);
  fill_with(inputs.view("grad_weight_hidden"), 1);
  DeviceCase device(runtime(), inputs);
  const kit::Operation& op = inputs.call().operation();
  device.call().set_list(op.tensor("grad_weight_embed").index,
                         device.call().list(op.tensor("grad_weight_hidden").index));
  device.run();
  EXPECT_EQ(device.results()["grad_weight_hidden"].get(3, 199), 13);
}

}  // namespace
}  // namespace cukiln::test
