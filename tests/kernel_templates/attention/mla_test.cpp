#include <climits>
#include <cmath>
#include <cukiln/ops/attention.hpp>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

constexpr const char* kMlaDecode = "attention.mla_decode";
constexpr const char* kMlaAppend = "attention.mla_append";
const std::string kThreeHeads = "num_heads=3 return_lse=true ";

void write_entries(const HostCase& inputs, const char* tensor, const std::vector<std::int32_t>& entries) {
  std::ranges::copy(entries, static_cast<std::int32_t*>(inputs.view(tensor).data));
}

std::size_t mla_workspace_on_132_sms(const std::string& settings) {
  const kit::Operation& op = kit::find_operation(kMlaDecode);
  const kit::Values values = op.usual(kit::split_settings(settings));
  const kit::Plan plan(op, values, Target::for_gpu(90), false);
  kit::Launches launches(plan, 132, {}, true);
  op.bind(kit::ShapeOnlyCall(op, values).call, launches);
  return launches.workspace_bytes();
}

TEST(MlaDecode, RefusesUnsupportedShapes) {
  EXPECT_TRUE(refuses(kMlaDecode, "head_dim=192", {"head_dim", "512, 576"}));
  EXPECT_TRUE(refuses(kMlaDecode, "page_size=24", {"page_size", "16"}));
  EXPECT_TRUE(refuses(kMlaDecode, "num_heads=129", {"num_heads", "128"}));
  EXPECT_TRUE(refuses(kMlaDecode, "kv_dtype=f16", {"kv_dtype is f16"}));
  EXPECT_TRUE(refuses(kMlaAppend, "kv_dtype=f16", {"kv_dtype is f16"}));
  EXPECT_TRUE(refuses("attention.mla_absorb_k", "head_dim=48", {"head_dim", "32"}));
}

TEST(MlaDecode, WorkspaceFollowsItsFormula) {
  constexpr double kSlotBytes = 32 * (512 + 4) * 4 + 16;
  const auto slots = [](const char* settings) {
    return static_cast<double>(mla_workspace_on_132_sms(settings)) / kSlotBytes;
  };
  EXPECT_NEAR(slots("batch_size=1 s_kv=131072"), 2 * 132, 0.02);
  EXPECT_NEAR(slots("batch_size=128"), 2 * 132, 0.02);
  EXPECT_NEAR(slots("batch_size=4 s_kv=2100 piece_tokens=512"), 4 * 5, 0.02);
  EXPECT_EQ(slots("piece_tokens=0"), 0);
}

TEST(MlaDecode, CompilesItsWidestBandsWithoutSpillsOrSerialProducts) {
  const kit::Operation& op = kit::find_operation(kMlaDecode);
  for (const char* settings :
       {"num_heads=128", "num_heads=128 kv_dtype=e4m3", "num_heads=32 kv_dtype=e4m3"}) {
    const kit::Plan plan(op, op.usual(kit::split_settings(settings)), Target::for_gpu(90), false);
    const auto binary = runtime().compile(plan.specializations().front(), plan.target());
    EXPECT_EQ(binary->resources.spill_store_bytes, 0) << settings;
    EXPECT_EQ(binary->log.find("instructions are serialized"), std::string::npos) << settings;
  }
}

/// Each test runs the tuned path and the portable one.
struct MlaDecodeGpu : GpuTest {
  static ::testing::AssertionResult matches_on_both_paths(const HostCase& inputs) {
    const HostCase expected = inputs.expected();
    for (Runtime* on : {&test::runtime(), &portable_runtime()}) {
      DeviceCase device(*on, inputs);
      device.run();
      if (auto result = passes(device.check(expected)); !result)
        return result << (on == &portable_runtime() ? " on the portable path" : "");
    }
    return ::testing::AssertionSuccess();
  }
};

TEST_F(MlaDecodeGpu, EmptyRequestsGetZeros) {
  const HostCase inputs(kMlaDecode, kThreeHeads + "batch_size=4 s_kv=300");
  write_entries(inputs, "seq_lens", {0, 300, -1, 0});
  EXPECT_TRUE(matches_on_both_paths(inputs));
  const HostCase found = results_of(inputs);
  EXPECT_EQ(found["out"].get(3, 0, 2, 511), 0);
  EXPECT_EQ(found["lse"].get(3, 2, 0), -INFINITY);
  EXPECT_TRUE(faults_of(inputs).empty());
  EXPECT_TRUE(matches_on_both_paths(HostCase(kMlaDecode, kThreeHeads + "batch_size=3 s_kv=0 empty_lse=7")));
}

TEST_F(MlaDecodeGpu, IsRightAtLengthsAroundChunksAndTilesWithNanBehindThem) {
  const std::vector<std::int32_t> lengths = {1, 2, 15, 16, 17, 33, 63, 64, 65, 66, 128, 130};
  for (const char* form :
       {"", "piece_tokens=64", "q_len_per_req=4", "q_len_per_req=4 kv_dtype=e4m3 page_size=16",
        "kv_dtype=e4m3 q_dtype=f16 head_dim=512 page_size=128", "num_heads=40 q_len_per_req=3"}) {
    const HostCase inputs(kMlaDecode, kThreeHeads + "batch_size=12 s_kv=130 " + form);
    write_entries(inputs, "seq_lens", lengths);
    const std::int64_t page_size = inputs.view("kv_cache").shape[1];
    for (std::size_t request = 0; request < lengths.size(); ++request) {
      for (std::int64_t token = lengths[request]; token < kit::round_up(130, page_size); ++token) {
        const auto page = inputs["block_tables"].raw<std::int32_t>(request, token / page_size);
        inputs["kv_cache"].set(NAN, page, token % page_size, token * 37 % 512);
      }
    }
    EXPECT_TRUE(matches_on_both_paths(inputs)) << form;
  }
}

TEST_F(MlaDecodeGpu, MergesARequestThatEveryBlockHoldsPartOf) {
  for (const char* pieces : {"", "piece_tokens=64"})
    EXPECT_TRUE(
        matches_on_both_paths(HostCase(kMlaDecode, kThreeHeads + "batch_size=1 s_kv=19700 " + pieces)));
}

TEST_F(MlaDecodeGpu, DividesManyShortRequests) {
  for (const char* pieces : {"", "piece_tokens=64"}) {
    const std::string batch = "batch_size=377 s_kv=90 page_size=16 random_actual_seq_len=true ";
    EXPECT_TRUE(matches_on_both_paths(HostCase(kMlaDecode, kThreeHeads + batch + pieces))) << pieces;
  }
}

TEST_F(MlaDecodeGpu, ClampsLengthsAndSkipsPagesThatDoNotExist) {
  const std::string settings = kThreeHeads + "batch_size=3 s_kv=64 page_size=16";
  const HostCase long_request(kMlaDecode, settings), bad_pages(kMlaDecode, settings);
  write_entries(long_request, "seq_lens", {INT_MAX, 64, INT_MIN});
  write_entries(bad_pages, "block_tables", {0, -1, 12, 3, INT_MAX, INT_MIN, 12, 99});
  EXPECT_TRUE(matches_on_both_paths(long_request));
  EXPECT_TRUE(matches_on_both_paths(bad_pages));
  EXPECT_EQ(faults_of(long_request), std::vector{FaultCause::bad_offsets});
  EXPECT_EQ(faults_of(bad_pages), std::vector{FaultCause::bad_page});
}

TEST_F(MlaDecodeGpu, QueriesOutsideTheRangeOfF16MeetAnE4m3Cache) {
  for (const auto& [size, scale] : {std::pair{1e8, "1e-9"}, {1e-9, "1e8"}}) {
    const HostCase inputs(kMlaDecode, kThreeHeads + "batch_size=2 s_kv=90 kv_dtype=e4m3 sm_scale=" + scale);
    host::Random(1).fill_normal(inputs.view("q"), 0, size);
    EXPECT_TRUE(matches_on_both_paths(inputs)) << scale;
  }
}

TEST_F(MlaDecodeGpu, IsRightWhereAFewTokensCarryAllTheWeight) {
  for (const char* form :
       {"sm_scale=1", "sm_scale=-1 piece_tokens=0", "sm_scale=0.5 piece_tokens=0 kv_dtype=e4m3"})
    EXPECT_TRUE(matches_on_both_paths(HostCase(kMlaDecode, kThreeHeads + "batch_size=5 s_kv=700 " + form)))
        << form;
}

TEST_F(MlaDecodeGpu, BatchInvarianceMakesARequestIndependentOfItsBatch) {
  Runtime invariant(batch_invariant_options());
  const HostCase inputs(kMlaDecode, kThreeHeads + "batch_size=90 s_kv=4500 num_pages=200");
  const HostCase crowded = results_of(inputs, invariant);
  std::vector<std::int32_t> lengths(90, 0);
  lengths[0] = 4500;
  write_entries(inputs, "seq_lens", lengths);
  const HostCase alone = results_of(inputs, invariant);
  for (const char* result : {"out", "lse"}) {
    TensorView left = alone.view(result), right = crowded.view(result);
    left.shape[0] = right.shape[0] = 1;
    EXPECT_TRUE(passes(testing::compare(left, right))) << result;
  }
}

TEST_F(MlaDecodeGpu, IsCalledFromCpp) {
  const HostCase inputs(kMlaDecode, kThreeHeads + "batch_size=2 s_kv=200 sm_scale=0.125");
  std::optional<DeviceBuffer> scratch;
  EXPECT_TRUE(function_matches_reference(inputs, [&](auto tensor) {
    const TensorView q = tensor("q"), cache = tensor("kv_cache"), table = tensor("block_tables");
    scratch.emplace(
        attention::mla_decode_workspace_bytes(runtime(), nullptr, q, cache, table, tensor("seq_lens")));
    attention::mla_decode(runtime(), nullptr, q, cache, table, tensor("seq_lens"), 0.125, {},
                          {tensor("out"), tensor("lse")}, {scratch->data(), scratch->size()});
  }));
}

using MlaAppendGpu = GpuTest;

TEST_F(MlaAppendGpu, PaddingChangesNothingAndABadSlotIsReported) {
  const HostCase inputs(kMlaAppend, "num_tokens=4 page_size=16 num_pages=2 slot_dtype=i32");
  write_entries(inputs, "slot_mapping", {-1, 0, 31, INT_MIN});
  EXPECT_TRUE(matches_reference(inputs));
  EXPECT_TRUE(faults_of(inputs).empty());
  write_entries(inputs, "slot_mapping", {32, 0, 3, INT_MAX});
  EXPECT_TRUE(matches_reference(inputs));
  EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_slot});
}

}  // namespace
}  // namespace cukiln::test
