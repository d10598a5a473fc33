#include <climits>
#include <cmath>
#include <cukiln/ops/attention.hpp>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

constexpr const char* kPagedDecode = "attention.paged_decode";
const std::string kTwoCacheHeads = "num_qo_heads=8 num_kv_heads=2 return_lse=true ";
const std::string kBlockTables = kTwoCacheHeads + "has_block_tables=true ";

void set_entries(const HostCase& inputs, const char* tensor, const std::vector<std::int32_t>& entries) {
  std::copy(entries.begin(), entries.end(), static_cast<std::int32_t*>(inputs.view(tensor).data));
}

TensorView first_row_of(TensorView view) {
  view.shape[0] = 1;
  return view;
}

std::size_t decode_workspace_on_132_sms(std::string_view settings) {
  const kit::Operation& op = kit::find_operation(kPagedDecode);
  const kit::Values values = op.usual(kit::split_settings(settings));
  const kit::Plan plan(op, values, Target::for_gpu(90), false);
  kit::Launches launches(plan, 132, {}, true);
  op.bind(kit::ShapeOnlyCall(op, values).call, launches);
  return launches.workspace_bytes();
}

TEST(PagedDecode, RefusesUnsupportedShapes) {
  EXPECT_TRUE(refuses(kPagedDecode, "head_dim=96", {"head_dim", "64, 128, 256"}));
  EXPECT_TRUE(refuses(kPagedDecode, "num_qo_heads=12", {"multiple of num_kv_heads"}));
  EXPECT_TRUE(refuses(kPagedDecode, "kv_dtype=f16", {"kv_dtype is f16"}));
  EXPECT_TRUE(refuses(kPagedDecode, "page_size=0", {"page_size"}));
  EXPECT_TRUE(refuses(kPagedDecode, "window_left=-2", {"window_left"}));
}

TEST(PagedDecode, WorkspaceFollowsItsFormula) {
  constexpr std::size_t kRowBytes = (128 + 4) * sizeof(float);
  for (const char* batch : {"batch_size=1 s_kv=131072", "batch_size=128 s_kv=8192 num_qo_heads=64"}) {
    EXPECT_LE(decode_workspace_on_132_sms(batch), kRowBytes * 2 * 132 * 128);
  }
  EXPECT_EQ(decode_workspace_on_132_sms("batch_size=4 s_kv=2048 piece_tokens=512"),
            kRowBytes * 32 * (4 + 16));
  EXPECT_EQ(decode_workspace_on_132_sms("piece_tokens=0"), 0);
}

TEST(PagedDecode, TheReferenceAveragesTheWindowWhenScoresAreEqual) {
  const HostCase inputs(kPagedDecode,
                        kBlockTables + "batch_size=1 s_kv=16 window_left=2 sm_scale=0 has_sinks=true");
  inputs["sinks"].set(0, 5);
  double sum = 0;
  for (int token = 13; token < 16; ++token) sum += inputs["v_cache"].get(0, token, 1, 9);
  const HostCase expected = inputs.expected();
  EXPECT_EQ(expected["out"].get(0, 5, 9), host::round_to(DType::bf16, static_cast<float>(sum / 4)));
  EXPECT_EQ(expected["lse"].get(0, 5), 2);
}

using PagedDecodeGpu = GpuTest;

TEST_F(PagedDecodeGpu, EmptyRequestsGetZeros) {
  const HostCase inputs(kPagedDecode, kBlockTables + "batch_size=4 s_kv=300");
  set_entries(inputs, "seq_lens", {0, 300, 0, 0});
  EXPECT_TRUE(matches_reference(inputs));
  const HostCase found = results_of(inputs);
  EXPECT_EQ(found["out"].get(3, 7, 127), 0);
  EXPECT_EQ(found["lse"].get(3, 7), -INFINITY);
  EXPECT_TRUE(matches_reference(HostCase(kPagedDecode, kTwoCacheHeads + "batch_size=3 s_kv=0")));
}

TEST_F(PagedDecodeGpu, IsRightAtLengthsAroundPagesAndRounds) {
  const std::vector<std::int32_t> lengths = {1, 2, 15, 16, 17, 31, 33, 127, 128, 129, 255, 256, 257};
  for (const char* form : {"", "piece_tokens=128", "window_left=0", "window_left=128", "q_len_per_req=9",
                           "kv_dtype=e4m3 head_dim=256", "num_qo_heads=40 num_kv_heads=1 head_dim=64"}) {
    const HostCase inputs(kPagedDecode, kBlockTables + "batch_size=13 s_kv=257 " + form);
    set_entries(inputs, "seq_lens", lengths);
    EXPECT_TRUE(matches_reference(inputs)) << form;
  }
}

TEST_F(PagedDecodeGpu, MergesARequestThatEveryBlockHoldsPartOf) {
  EXPECT_TRUE(
      matches_reference(HostCase(kPagedDecode, "batch_size=1 s_kv=33700 num_qo_heads=2 num_kv_heads=1")));
}

TEST_F(PagedDecodeGpu, DividesMoreRequestsThanABlockHasThreads) {
  for (const char* pieces : {"", "piece_tokens=20"}) {
    const std::string batch = "batch_size=777 s_kv=50 random_actual_seq_len=true ";
    EXPECT_TRUE(matches_reference(HostCase(kPagedDecode, kTwoCacheHeads + batch + pieces))) << pieces;
  }
}

TEST_F(PagedDecodeGpu, NanInUnusedRowsReachesNoResult) {
  for (const char* dtype : {"bf16", "e4m3"}) {
    const HostCase inputs(kPagedDecode,
                          kBlockTables + "batch_size=1 s_kv=43 window_left=20 kv_dtype=" + dtype);
    for (int token = 0; token < 48; ++token) {
      if (token >= 22 && token < 43) continue;
      const auto page = inputs["block_tables"].raw<std::int32_t>(0, token / 16);
      for (const char* cache : {"k_cache", "v_cache"}) inputs[cache].set(NAN, page, token % 16, 1, 77);
    }
    EXPECT_TRUE(matches_reference(inputs)) << dtype;
    EXPECT_TRUE(std::isfinite(results_of(inputs)["out"].get(0, 7, 77))) << dtype;
  }
}

TEST_F(PagedDecodeGpu, ClampsLengthsAndSkipsPagesThatDoNotExist) {
  const HostCase blocks(kPagedDecode, kBlockTables + "batch_size=3 s_kv=64");
  set_entries(blocks, "seq_lens", {INT_MAX, 64, INT_MIN});
  set_entries(blocks, "block_tables", {0, -1, 12, 3, INT_MAX, INT_MIN, 12, 99});
  EXPECT_TRUE(matches_reference(blocks));
  // Requests 0 and 2 both claim the whole table, and so have more pieces than the workspace holds.
  for (const char* pieces : {"", "piece_tokens=16"}) {
    const HostCase runs(kPagedDecode, kTwoCacheHeads + "batch_size=4 s_kv=64 " + pieces);
    set_entries(runs, "indptr", {-5, INT_MAX, 0, 17, INT_MIN});
    set_entries(runs, "last_page_len", {INT_MAX, 3, -1, 0});
    EXPECT_TRUE(matches_reference(runs)) << pieces;
  }
}

TEST_F(PagedDecodeGpu, QueriesOutsideTheRangeOfF16MeetAnE4m3Cache) {
  for (const auto& [size, scale] : {std::pair{1e8, "1e-8"}, {1e-9, "1e9"}}) {
    const HostCase inputs(kPagedDecode,
                          kTwoCacheHeads + "batch_size=2 s_kv=90 kv_dtype=e4m3 q_scale=" + scale);
    host::Random(1).fill_normal(inputs.view("q"), 0, size);
    EXPECT_TRUE(matches_reference(inputs)) << scale;
  }
}

TEST_F(PagedDecodeGpu, FixedPiecesMakeARequestIndependentOfItsBatch) {
  Runtime invariant(batch_invariant_options());
  for (const std::string pieces : {"0", "200", "none"}) {
    Runtime& on = pieces == "none" ? invariant : runtime();
    const HostCase inputs(kPagedDecode,
                          detail::concat(kBlockTables, "batch_size=90 s_kv=2500 piece_tokens=", pieces));
    const HostCase crowded = results_of(inputs, on);
    std::vector<std::int32_t> lengths(90, 0);
    lengths[0] = 2500;
    set_entries(inputs, "seq_lens", lengths);
    const HostCase alone = results_of(inputs, on);
    for (const char* result : {"out", "lse"}) {
      EXPECT_TRUE(
          passes(testing::compare(first_row_of(alone.view(result)), first_row_of(crowded.view(result)))))
          << pieces;
    }
  }
}

TEST_F(PagedDecodeGpu, OneGraphFollowsChangingLengths) {
  const HostCase inputs(kPagedDecode, kBlockTables + "batch_size=3 s_kv=1200");
  const OwnedStream stream;
  DeviceCase device(runtime(), inputs);
  const Graph graph(stream, [&] { device.run(stream); });
  for (const std::vector<std::int32_t>& lengths : {std::vector{1, 2, 3}, {1200, 0, 640}, {100, 1199, 0}}) {
    set_entries(inputs, "seq_lens", lengths);
    device.reset();
    graph.launch(stream);
    EXPECT_TRUE(passes(device.check(inputs.expected())));
  }
}

TEST_F(PagedDecodeGpu, ReadsPagesBeyondElement2To31) {
  const HostCase inputs(kPagedDecode, kBlockTables + "batch_size=1 s_kv=48");
  constexpr std::int64_t kPageElements = std::int64_t{16} * 2 * 128;
  constexpr std::int64_t kPageStride = (std::int64_t{1} << 30) + 64;
  const DeviceBuffer memory((2 * kPageStride + 2 * kPageElements) * 2);
  const auto spread = [&](const char* name, std::int64_t first) {
    TensorView view = inputs.view(name).at(static_cast<char*>(memory.data()) + first * 2);
    view.strides[0] = kPageStride;
    for (std::int64_t page = 0; page < 3; ++page) {
      copy_async(static_cast<char*>(view.data) + page * kPageStride * 2,
                 static_cast<const char*>(inputs.view(name).data) + page * kPageElements * 2,
                 kPageElements * 2, nullptr);
    }
    return view;
  };
  const attention::Cache cache{spread("k_cache", 0), spread("v_cache", kPageElements)};
  DeviceCase device(runtime(), inputs);
  const auto on_gpu = [&](const char* name) {
    return device.call().list(device.call().operation().tensor(name).index)[0];
  };
  const attention::Pages pages{.block_tables = on_gpu("block_tables"), .seq_lens = on_gpu("seq_lens")};
  const DeviceBuffer workspace(
      attention::paged_decode_workspace_bytes(runtime(), nullptr, on_gpu("q"), cache, pages));
  attention::paged_decode(runtime(), nullptr, on_gpu("q"), cache, pages, {}, {on_gpu("out"), on_gpu("lse")},
                          {workspace.data(), workspace.size()});
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

TEST_F(PagedDecodeGpu, IsRightWhereAFewTokensCarryAllTheWeight) {
  for (const std::string& example : kit::find_operation(kPagedDecode).examples()) {
    for (const char* scale : {" sm_scale=0.6", " sm_scale=4"}) {
      EXPECT_TRUE(matches_reference(HostCase(kPagedDecode, example + scale))) << example << scale;
    }
  }
}

}  // namespace
}  // namespace cukiln::test
