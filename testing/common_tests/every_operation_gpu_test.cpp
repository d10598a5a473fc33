// What every operation must satisfy on a GPU.
#include "every_operation.hpp"

namespace cukiln::test {
namespace {

using EveryOperationGpu = OperationGpuTest;

TEST_P(EveryOperationGpu, MatchesItsReference) {
  for (const kit::Values& values : examples()) {
    EXPECT_TRUE(matches_reference(HostCase(op, values))) << text_of(values);
  }
}

TEST_P(EveryOperationGpu, MatchesItsReferenceOnThePortablePaths) {
  const ops::Support support = ops::check_support(op.name(), op.settings_of(op.usual()), Target::for_gpu(89));
  if (!support.supported) GTEST_SKIP() << support.reason;
  for (const kit::Values& values : examples()) {
    EXPECT_TRUE(matches_reference(HostCase(op, values), portable_runtime())) << text_of(values);
  }
}

TEST_P(EveryOperationGpu, MatchesItsReferenceAroundTileEdges) {
  if (op.leading_count() == nullptr) GTEST_SKIP() << "no size changes between calls";
  for (const std::int64_t rows : {1, 33, 127, 129}) {
    if (!op.leading_count()->accepts(rows)) continue;
    EXPECT_TRUE(matches_reference(HostCase(op, with_count(op.examples().front(), rows)))) << rows << " rows";
  }
}

TEST_P(EveryOperationGpu, SucceedsOnZeroRowsAlsoInCapture) {
  if (op.leading_count() == nullptr) GTEST_SKIP() << "no size changes between calls";
  const HostCase inputs(op, with_count(op.examples().front(), 0));
  EXPECT_TRUE(matches_reference(inputs));
  const OwnedStream stream;
  DeviceCase device(runtime(), inputs);
  Graph(stream, [&] { device.run(stream); }).launch(stream);
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

TEST_P(EveryOperationGpu, RepeatsBitForBitInAGraph) {
  const OwnedStream stream;
  for (const kit::Values& values : examples()) {
    const HostCase inputs(op, values);
    const HostCase eager = results_of(inputs);
    DeviceCase device(runtime(), inputs);
    const Graph graph(stream, [&] { device.run(stream); });
    for (int replay = 0; replay < 2; ++replay) {
      device.reset();
      graph.launch(stream);
      EXPECT_TRUE(passes(device.results().compare_with(eager, true))) << text_of(values);
    }
  }
}

TEST_P(EveryOperationGpu, MatchesItsReferenceOnASmallSmBudget) {
  for (const int budget : {1, 7}) {
    ops::set_sm_budget(runtime(), budget);
    EXPECT_TRUE(matches_reference(HostCase(op, examples().front()))) << budget << " SMs";
  }
  ops::set_sm_budget(runtime(), 0);
}

TEST_P(EveryOperationGpu, GivesAStridedViewTheBytesOfItsPackedCopy) {
  for (const kit::Values& values : examples()) {
    const HostCase inputs(op, values);
    DeviceCase strided(runtime(), inputs, {.stride_padding_bytes = 16});
    strided.run();
    EXPECT_TRUE(passes(strided.check_bounds())) << text_of(values);
    EXPECT_TRUE(passes(strided.results().compare_with(results_of(inputs), true))) << text_of(values);
  }
}

TEST_P(EveryOperationGpu, IsRightOrRefusesWhenMisaligned) {
  const HostCase inputs(op, examples().front());
  const HostCase expected = inputs.expected();
  std::vector<testing::Placement> placements = {{.stride_padding_bytes = 1}};
  for (const kit::TensorInfo* info : op.tensors()) placements.push_back({.shifted_tensor = info->index});
  for (const testing::Placement& placement : placements) {
    SCOPED_TRACE(placement.shifted_tensor ? op.tensors()[*placement.shifted_tensor]->name : "odd strides");
    DeviceCase device(runtime(), inputs, placement);
    try {
      device.run();
      EXPECT_TRUE(passes(device.check(expected)));
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::invalid_argument) << error.what();
      EXPECT_TRUE(passes(device.results().compare_with(HostCase(inputs), true))) << "refused after a launch";
    }
  }
}

TEST_P(EveryOperationGpu, StaysInBoundsWhateverItsIndicesHold) {
  constexpr double kBad[] = {-2147483648.0, -70000, -2, -1, 0, 1, 3, 200, 1025, 70000, 1 << 30, 2147483647};
  host::Random random(7);
  for (const kit::Values& values : examples()) {
    const HostCase inputs(op, values);
    for (const kit::TensorInfo* info : op.tensors()) {
      if (info->role == kit::TensorRole::output) continue;
      for (const TensorView& view : inputs.call().list(info->index)) {
        if (view.dtype != DType::i32 && view.dtype != DType::i64) continue;
        host::Random::fill(view, [&] { return kBad[random.integer(0, std::ssize(kBad))]; });
      }
    }
    DeviceCase device(runtime(), inputs);
    device.run();
    EXPECT_TRUE(passes(device.check_bounds())) << text_of(values);
  }
}

TEST_P(EveryOperationGpu, ReportsNoFaultForValidInputs) {
  if (op.leading_count() == nullptr) GTEST_SKIP() << "it reads no index";
  const std::int64_t rows = op.leading_count()->accepts(9) ? 9 : 128;
  EXPECT_EQ(faults_of(HostCase(op, with_count("", rows))).size(), 0);
}

TEST_P(EveryOperationGpu, IsRightInPlaceWhereverItSaysSo) {
  for (const kit::TensorInfo* result : op.tensors()) {
    for (const kit::TensorInfo* source : op.tensors()) {
      if (source->role != kit::TensorRole::input || (result->in_place_with >> source->index & 1) == 0)
        continue;
      int tried = 0;
      for (const kit::Values& values : examples()) {
        const HostCase inputs(op, values);
        if (inputs.call().list(result->index).count == 0 || inputs.call().list(source->index).count == 0)
          continue;
        // What the operation leaves unwritten keeps the source's values.
        HostCase expected(inputs);
        host::copy(inputs.view(source->name), expected.view(result->name));
        op.reference(expected.call());

        DeviceCase device(runtime(), inputs);
        kit::Call call = device.call();
        const TensorList shared = call.list(result->index);
        copy_async(shared[0].data, call.list(source->index)[0].data, shared[0].storage_bytes(), nullptr);
        call.set_list(source->index, shared);
        kit::run(runtime(), nullptr, call);
        EXPECT_TRUE(passes(device.check(expected))) << result->name << " of " << text_of(values);
        ++tried;
      }
      EXPECT_GT(tried, 0) << "no example has both " << result->name << " and " << source->name;
    }
  }
}

TEST_P(EveryOperationGpu, MatchesItsReferenceInEveryTunedConfiguration) {
  const HostCase inputs(op, examples().front());
  const HostCase expected = inputs.expected();
  DeviceCase device(runtime(), inputs);
  for (const kit::FieldInfo* info : op.fields()) {
    if (info->role != kit::FieldRole::tunable) continue;
    for (const std::int64_t candidate : info->allowed) {
      device.call().values = inputs.call().values;
      device.call().values.set_bits(info->index, candidate);
      if (!ops::check_support(op.name(), op.settings_of(device.call().values), device_of().target).supported)
        continue;
      device.reset();
      device.run();
      EXPECT_TRUE(passes(device.check(expected))) << info->name << "=" << candidate;
    }
  }
}

CUKILN_FOR_EVERY_OPERATION(EveryOperationGpu);

}  // namespace
}  // namespace cukiln::test
