// What every operation must satisfy without a GPU.
#include "tests/kernel_templates/description/every_operation.hpp"

#include <set>

namespace cukiln::test {
namespace {

using detail::Plan;
using detail::Values;

const Target kTunedTarget = Target::parse("sm_90a");
const std::vector<Target> kOtherTargets = {Target::parse("sm_80"), Target::parse("sm_89"),
                                           Target::parse("sm_100a"), Target::parse("sm_120")};

/// Null where the operation declines the target, which only the FP8 GEMMs may.
std::unique_ptr<Plan> plan_if_supported(const detail::Operation& op, const Values& values, Target target) {
  try {
    return std::make_unique<Plan>(op, values, target, false);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported_target || target == kTunedTarget ||
        !std::string_view(op.name()).starts_with("gemm.")) {
      throw;
    }
    return nullptr;
  }
}

class EveryOperation : public OperationTest {
 protected:
  /// Compiles the variants, and holds a dry run's launches against their binaries.
  void check_compiles(const Values& values, Target target) const {
    SCOPED_TRACE(target.name() + " " + text_of(values));
    const std::unique_ptr<Plan> plan = plan_if_supported(op, values, target);
    if (!plan) return;
    for (const Specialization& variant : plan->specializations()) {
      const auto binary = runtime().compile(variant, target);
      if (target == kTunedTarget) {
        EXPECT_EQ(binary->resources.spill_store_bytes, 0) << variant.instantiation();
        // The assembler's only sign that it made each WGMMA wait for the one before.
        EXPECT_EQ(binary->log.find("instructions are serialized"), std::string::npos)
            << variant.instantiation();
      }
    }
    detail::Launches launches(*plan, 132, {}, true);
    op.bind(detail::ShapeOnlyCall(op, values).call, launches);
    for (const detail::Launches::Launch& launch : launches) {
      SCOPED_TRACE(launch.variant->specialization.instantiation());
      const KernelResources resources = runtime().compile(launch.variant->specialization, target)->resources;
      EXPECT_EQ(std::vector(launch.sizes, launch.sizes + launch.count), resources.parameter_bytes);
      EXPECT_LE(launch.config.shared_bytes + resources.static_shared_bytes, target.max_shared_bytes());
      EXPECT_LE(launch.config.block.count(), resources.max_threads != 0 ? resources.max_threads : 1024);
      EXPECT_LE(launch.config.block.count() * resources.registers, 65536);
      EXPECT_TRUE(target.sm() >= 90 || launch.config.cluster.count() == 1);
    }
  }
};

TEST_P(EveryOperation, CompilesForHopperWithoutSpills) {
  check_compiles(op.usual(), kTunedTarget);
  for (const Values& values : examples()) check_compiles(values, kTunedTarget);
}

TEST_P(EveryOperation, CompilesForTheOtherTargets) {
  for (const Target target : kOtherTargets) check_compiles(op.usual(), target);
  std::size_t turn = 0;
  for (const Values& values : examples())
    check_compiles(values, kOtherTargets[turn++ % kOtherTargets.size()]);
}

TEST_P(EveryOperation, ListsTheVariantOfEveryTokenCount) {
  const detail::FieldInfo* count = op.leading_count();
  if (count == nullptr) GTEST_SKIP() << "no size changes between calls";
  Values values = op.usual();
  const Plan plan(op, values, kTunedTarget, false);
  // What a recording of one call makes `precompile` build.
  std::set<std::string> listed;
  Settings recorded;
  for (const detail::FieldInfo* info : op.fields()) {
    if (op.manifest_entry(values).find(detail::concat('"', info->name, "\":")) != std::string::npos)
      recorded.emplace_back(info->name, info->text(values.bits(info->index)));
  }
  for (const Specialization& variant :
       ops::catalogue().variants(runtime(), op.name(), recorded, kTunedTarget))
    listed.insert(variant.instantiation());
  for (std::int64_t tokens = 0; tokens <= 65536; ++tokens) {
    if (!count->accepts(tokens)) continue;
    values.set_bits(count->index, tokens);
    detail::Launches launches(plan, 132, {}, true);
    op.bind(detail::ShapeOnlyCall(op, values).call, launches);
    for (const detail::Launches::Launch& launch : launches) {
      ASSERT_TRUE(listed.contains(launch.variant->specialization.instantiation())) << tokens;
      ASSERT_LE(std::max(launch.config.grid.y, launch.config.grid.z), 65535) << tokens;
    }
  }
}

TEST_P(EveryOperation, InfersTheValuesThatItsLayoutsCameFrom) {
  ASSERT_FALSE(op.examples().empty());
  for (const Values& values : examples()) {
    const HostCase inputs(op, values);
    detail::Call call = inputs.call();
    for (const detail::FieldInfo* info : op.fields()) {
      if (info->role != detail::FieldRole::inferred) continue;
      info->default_bits ? call.values.set_bits(info->index, *info->default_bits)
                         : call.values.clear(info->index);
    }
    detail::Call without_outputs = call;
    for (const detail::TensorInfo* info : op.tensors()) {
      if (info->role == detail::TensorRole::output) without_outputs.set_list(info->index, {});
    }
    op.complete(without_outputs);
    EXPECT_EQ(text_of(without_outputs.values), text_of(values));
    op.complete(call);
    EXPECT_NO_THROW(op.check_tensors(call)) << text_of(values);
  }
}

TEST_P(EveryOperation, HasAReferenceThatWritesEveryOutputAndNoInput) {
  for (const Values& values : examples()) {
    const HostCase inputs(op, values);
    const HostCase expected = inputs.expected();
    for (const detail::TensorInfo* info : op.tensors()) {
      for (std::int64_t item = 0; item < inputs.call().list(info->index).count; ++item) {
        const TensorView& before = inputs.view(info->name, item);
        if (info->role == detail::TensorRole::inout || before.numel() == 0) continue;
        EXPECT_EQ(testing::compare(expected.view(info->name, item), before).passed,
                  info->role == detail::TensorRole::input)
            << info->name << " of " << text_of(values);
      }
    }
    EXPECT_GT(op.cost(inputs.call()).bytes, 0);
  }
  const HostCase first(op, examples().front());
  EXPECT_FALSE(HostCase(first).compare_with(first.expected()).passed)
      << "doing nothing passes the first example";
}

TEST_P(EveryOperation, RefusesAResultThatStartsInsideAnotherTensor) {
  const HostCase inputs(op, examples().front());
  EXPECT_NO_THROW(op.check_overlap(inputs.call(), {}));
  for (const detail::TensorInfo* result : op.tensors()) {
    for (const detail::TensorInfo* other : op.tensors()) {
      const detail::TensorList results = inputs.call().list(result->index),
                               others = inputs.call().list(other->index);
      if (result == other || result->role == detail::TensorRole::input || results.count == 0 ||
          others.count == 0)
        continue;
      const TensorView moved =
          results[0].at(static_cast<char*>(others[0].data) + others[0].storage_bytes() - 1);
      detail::Call call(op);
      call.set_list(result->index, {&moved, 1});
      call.set_list(other->index, others);
      EXPECT_TRUE(fails_with([&] { op.check_overlap(call, {}); }, ErrorCode::invalid_argument,
                             {result->name, other->name}));
    }
  }
}

TEST_P(EveryOperation, NamesTheTensorWithAWrongDtypeOrShape) {
  const HostCase inputs(op, examples().front());
  for (const detail::TensorInfo* info : op.tensors()) {
    const detail::TensorList given = inputs.call().list(info->index);
    if (given.count == 0) continue;
    std::vector<TensorView> views(given.begin(), given.end());
    detail::Call call = inputs.call();
    call.set_list(info->index, {views.data(), given.count});
    views.back().dtype = DType::u16;
    EXPECT_TRUE(
        fails_with([&] { op.check_tensors(call); }, ErrorCode::invalid_argument, {info->name, "u16"}));
    views.back() = given[given.count - 1];
    views.back().shape[0] += 1;
    if (views.back().rank == 0) continue;
    EXPECT_TRUE(
        fails_with([&] { op.check_tensors(call); }, ErrorCode::invalid_argument, {info->name, "shape"}));
  }
}

CUKILN_FOR_EVERY_OPERATION(EveryOperation);

}  // namespace
}  // namespace cukiln::test
