// What every operation must satisfy without a GPU.
#include "every_operation.hpp"

#include <set>

namespace cukiln::test {
namespace {

using kit::Plan;
using kit::Values;

const std::vector<Target> kOtherTargets = {Target::parse("sm_80"), Target::parse("sm_89"),
                                           Target::parse("sm_100a"), Target::parse("sm_120")};

/// Null where the target lacks what the operation needs.
std::unique_ptr<Plan> plan_if_supported(const kit::Operation& op, const Values& values, Target target) {
  const Capabilities offered{target.sm(), target.is_specific()};
  if (std::ranges::all_of(op.needs(), [&](Capability needed) { return offered.has(needed); }))
    return std::make_unique<Plan>(op, values, target, false);
  EXPECT_TRUE(
      fails_with([&] { Plan(op, values, target, false); }, ErrorCode::unsupported_target, {"it needs"}));
  return nullptr;
}

class EveryOperation : public OperationTest {
 protected:
  const Target tuned_target = op.any_target();

  /// Compiles the variants, and holds a dry run's launches against their binaries.
  void check_compiles(const Values& values, Target target) const {
    SCOPED_TRACE(target.name() + " " + text_of(values));
    const std::unique_ptr<Plan> plan = plan_if_supported(op, values, target);
    if (!plan) return;
    for (const Specialization& variant : plan->specializations()) {
      const auto binary = runtime().compile(variant, target);
      if (target == tuned_target) {
        EXPECT_EQ(binary->resources.spill_store_bytes, 0) << variant.instantiation();
        // The assembler's only sign that it made each WGMMA wait for the one before.
        EXPECT_EQ(binary->log.find("instructions are serialized"), std::string::npos)
            << variant.instantiation();
      }
    }
    kit::Launches launches(*plan, 132, {}, true);
    op.bind(kit::ShapeOnlyCall(op, values).call, launches);
    for (const kit::Launches::Launch& launch : launches) {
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

TEST_P(EveryOperation, CompilesForItsTunedTargetWithoutSpills) {
  check_compiles(op.usual(), tuned_target);
  for (const Values& values : examples()) check_compiles(values, tuned_target);
}

TEST_P(EveryOperation, CompilesForTheOtherTargets) {
  for (const Target target : kOtherTargets) check_compiles(op.usual(), target);
  std::size_t turn = 0;
  for (const Values& values : examples())
    check_compiles(values, kOtherTargets[turn++ % kOtherTargets.size()]);
}

TEST_P(EveryOperation, ListsTheVariantOfEveryTokenCount) {
  const kit::FieldInfo* count = op.leading_count();
  if (count == nullptr) GTEST_SKIP() << "no size changes between calls";
  Values values = op.usual();
  const Plan plan(op, values, tuned_target, false);
  // What a recording of one call makes `precompile` build.
  std::set<std::string> listed;
  Settings recorded;
  for (const kit::FieldInfo* info : op.fields()) {
    if (op.manifest_entry(values).find(detail::concat('"', info->name, "\":")) != std::string::npos)
      recorded.emplace_back(info->name, info->text(values.bits(info->index)));
  }
  for (const Specialization& variant :
       ops::catalogue().variants(runtime(), op.name(), recorded, tuned_target))
    listed.insert(variant.instantiation());
  for (std::int64_t tokens = 0; tokens <= 65536; ++tokens) {
    if (!count->accepts(tokens)) continue;
    values.set_bits(count->index, tokens);
    kit::Launches launches(plan, 132, {}, true);
    op.bind(kit::ShapeOnlyCall(op, values).call, launches);
    for (const kit::Launches::Launch& launch : launches) {
      ASSERT_TRUE(listed.contains(launch.variant->specialization.instantiation())) << tokens;
      ASSERT_LE(std::max(launch.config.grid.y, launch.config.grid.z), 65535) << tokens;
    }
  }
}

TEST_P(EveryOperation, InfersTheValuesThatItsLayoutsCameFrom) {
  ASSERT_FALSE(op.examples().empty());
  for (const Values& values : examples()) {
    const HostCase inputs(op, values);
    kit::Call call = inputs.call();
    for (const kit::FieldInfo* info : op.fields()) {
      if (info->role != kit::FieldRole::inferred) continue;
      info->default_bits ? call.values.set_bits(info->index, *info->default_bits)
                         : call.values.clear(info->index);
    }
    kit::Call without_outputs = call;
    for (const kit::TensorInfo* info : op.tensors()) {
      if (info->role == kit::TensorRole::output) without_outputs.set_list(info->index, {});
    }
    op.complete(without_outputs);
    EXPECT_EQ(text_of(without_outputs.values), text_of(values));
    op.complete(call);
    EXPECT_NO_THROW(Plan(op, call, tuned_target, false).check_tensors(call)) << text_of(values);
  }
}

TEST_P(EveryOperation, HasAReferenceThatWritesEveryOutputAndNoInput) {
  for (const Values& values : examples()) {
    const HostCase inputs(op, values);
    const HostCase expected = inputs.expected();
    for (const kit::TensorInfo* info : op.tensors()) {
      for (std::int64_t item = 0; item < inputs.call().list(info->index).count; ++item) {
        const TensorView& before = inputs.view(info->name, item);
        if (info->role == kit::TensorRole::inout || before.numel() == 0) continue;
        EXPECT_EQ(testing::compare(expected.view(info->name, item), before).passed,
                  info->role == kit::TensorRole::input)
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
  for (const kit::TensorInfo* result : op.tensors()) {
    for (const kit::TensorInfo* other : op.tensors()) {
      const TensorList results = inputs.call().list(result->index), others = inputs.call().list(other->index);
      if (result == other || result->role == kit::TensorRole::input || results.count == 0 ||
          others.count == 0)
        continue;
      const TensorView moved =
          results[0].at(static_cast<char*>(others[0].data) + others[0].storage_bytes() - 1);
      kit::Call call(op);
      call.set_list(result->index, {&moved, 1});
      call.set_list(other->index, others);
      EXPECT_TRUE(fails_with([&] { op.check_overlap(call, {}); }, ErrorCode::invalid_argument,
                             {result->name, other->name}));
    }
  }
}

TEST_P(EveryOperation, NamesTheTensorWithAWrongDtypeOrShape) {
  const HostCase inputs(op, examples().front());
  for (const kit::TensorInfo* info : op.tensors()) {
    const TensorList given = inputs.call().list(info->index);
    if (given.count == 0) continue;
    std::vector<TensorView> views(given.begin(), given.end());
    kit::Call call = inputs.call();
    call.set_list(info->index, {views.data(), given.count});
    views.back().dtype = DType::u16;
    EXPECT_TRUE(fails_with([&] { Plan(op, call, tuned_target, false).check_tensors(call); },
                           ErrorCode::invalid_argument, {info->name, "u16"}));
    views.back() = given[given.count - 1];
    views.back().shape[0] += 1;
    if (views.back().rank == 0) continue;
    EXPECT_TRUE(fails_with([&] { Plan(op, call, tuned_target, false).check_tensors(call); },
                           ErrorCode::invalid_argument, {info->name, "shape"}));
  }
}

CUKILN_FOR_EVERY_OPERATION(EveryOperation);

}  // namespace
}  // namespace cukiln::test
