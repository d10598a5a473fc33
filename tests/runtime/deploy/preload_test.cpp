// Preloading and freezing, on the fake driver: GPUs 0 and 2 are sm_90, and GPU 1 is sm_80.
#include "tests/runtime/deploy/deploy_test.hpp"
#include "tests/runtime/driver/fake/fake_cuda.hpp"

namespace cukiln::test {
namespace {

/// One operation, whose kernels are whatever a release makes them.
class Release final : public Catalogue {
 public:
  explicit Release(std::vector<int> amounts) : amounts_(std::move(amounts)) {}
  std::vector<std::string> operation_names() const override { return {"add"}; }
  std::vector<Setting> settings_of(std::string_view) const override { return {}; }
  std::vector<Specialization> variants(Runtime&, std::string_view, const Settings&, Target) const override {
    std::vector<Specialization> all;
    all.reserve(amounts_.size());
    for (const int amount : amounts_)
      all.push_back(add_kernel(amount).with_manifest_entry(R"({"op": "add"})"));
    return all;
  }

 private:
  std::vector<int> amounts_;
};

class Preload : public DeployTest {
 protected:
  Preload() { cuCtxSetCurrent(nullptr); }
  void build(const std::string& manifest) { precompile(runtime, read(manifest), {.bundle = bundle}); }

  const std::string two = R"({"source": "add.cu", "kernel": ["add<1>", "add<2>"]})";
};
using Freeze = Preload;

TEST_F(Preload, LoadsABundleOnEachDeviceWithoutNvrtc) {
  build(write_manifest(two, R"(["sm_80", "sm_90a", "sm_120"])"));
  Runtime serving(server());
  freeze(serving, {.forbid_loads = true});
  EXPECT_EQ(preload(serving, bundle, {.devices = {0, 1, 2}}).loaded, 6U);
  for (const int device : {0, 1, 2}) {
    const DeviceScope scope(device);
    EXPECT_EQ(serving.kernel(add_kernel(2)).binary().target, device == 1 ? ampere() : hopper());
  }
  EXPECT_EQ(serving.counters().loads, 6U);
  EXPECT_FALSE(std::filesystem::exists(dir / "server-cache"));
}

TEST_F(Preload, AnOperationThenRunsAtAnyTokenCountWithNoLoad) {
  build(write_manifest(cast_entry));
  const DeviceScope scope(0);
  Runtime serving(server());
  EXPECT_TRUE(preload(serving, bundle, {&ops::catalogue()}).stale.empty());
  freeze(serving, {.forbid_loads = true});
  fake_cuda::driver().launches.clear();
  for (int tokens = 1; tokens <= 65'536; tokens *= 2) call_cast(serving, tokens);
  EXPECT_EQ(fake_cuda::driver().launches.size(), 17U);
}

TEST_F(Preload, AManifestIsCompiledForTheDeviceAndAFailureSparesTheRest) {
  const DeviceScope scope(1);
  const std::string path = write_manifest(R"({"source": "add.cu", "kernel": ["no<1>", "add<1>"]})");
  EXPECT_TRUE(fails_with([&] { preload(runtime, path); }, ErrorCode::unknown_kernel));
  EXPECT_EQ(runtime.try_kernel(add_kernel(1)).binary().target, ampere());
}

TEST_F(Preload, NamesBothArchitecturesWhenABundleLacksTheDevices) {
  build(write_manifest(two));
  EXPECT_TRUE(fails_with([&] { preload(runtime, bundle, {.devices = {1}}); }, ErrorCode::unsupported_target,
                         {"sm_90a", "sm_80"}));
}

TEST_F(Preload, ABundleServesEveryGpuThatLoadsItAndTheMostSpecificWins) {
  const DeviceScope scope(0);
  build(write_manifest(std::string(cast_entry) + "," + two +
                           R"(, {"source": "add.cu", "kernel": "add<2>", "archs": ["sm_90a"]})",
                       R"(["sm_90"])"));
  Runtime preloaded(server());
  EXPECT_TRUE(preload(preloaded, bundle, {&ops::catalogue()}).stale.empty());
  Runtime by_manifest(server({.bundles = std::vector{bundle}}));
  EXPECT_TRUE(preload(by_manifest, dir / "m.json", {&ops::catalogue()}).stale.empty());
  for (Runtime* serving : {&preloaded, &by_manifest}) {
    freeze(*serving, {.forbid_loads = true});
    EXPECT_EQ(serving->kernel(add_kernel(1)).binary().target.name(), "sm_90");
    EXPECT_EQ(serving->kernel(add_kernel(2)).binary().target.name(), "sm_90a");
    EXPECT_NO_THROW(call_cast(*serving, 7));
  }
}

TEST_F(Preload, ALessSpecificCubinOnDiskServesOnlyWhereNothingMayCompile) {
  const DeviceScope scope(0);
  runtime.compile(add_kernel(1), Target::parse("sm_90"));
  EXPECT_EQ(Runtime(with({.on_miss = OnMiss::fail})).kernel(add_kernel(1)).binary().target.name(), "sm_90");
  EXPECT_EQ(runtime.kernel(add_kernel(1)).binary().target.name(), "sm_90a");
}

TEST_F(Preload, AnOperationsKernelsForALargerCardAreNotTaken) {
  const char* attention =
      R"({"op": "attention.paged_decode", "num_qo_heads": 32, "num_kv_heads": 8, "head_dim": 128, "page_size": 16})";
  const DeviceInfo card{.target = Target::for_gpu(86)};
  const auto target_of = [&](const char* name, const Settings& settings) {
    Runtime serving(server({.bundles = std::vector{bundle}}));
    return serving
        .target_for(card,
                    [&](Target target) { return ops::catalogue().variants(serving, name, settings, target); })
        .name();
  };
  build(write_manifest(std::string(cast_entry) + "," + attention, R"(["sm_80"])"));
  EXPECT_EQ(target_of("quant.per_token_cast",
                      {{"hidden", "256"}, {"dtype", "bf16"}, {"fmt", "e4m3"}, {"num_per_channels", "128"}}),
            "sm_80");
  EXPECT_EQ(
      target_of("attention.paged_decode",
                {{"num_qo_heads", "32"}, {"num_kv_heads", "8"}, {"head_dim", "128"}, {"page_size", "16"}}),
      "sm_86");
}

TEST_F(Preload, ABundlesReadsAreCheckedButNotTheToolkits) {
  const DeviceScope scope(0);
  const auto add_amount = [&](int amount) {
    dir.write("inc/amount.h", "#define AMOUNT " + std::to_string(amount));
  };
  dir.write("env/cuda_runtime_api.h", "");
  dir.write("env/lib/step.h", "#define STEP 1");
  dir.write("add.cu",
            "#include <cuda_fp16.h>\n#include <lib/step.h>\n#define NAME <amount.h>\n#include "
            "NAME\n__global__ void k(int* x) { *x += AMOUNT * STEP; }");
  add_amount(1);
  build(write_manifest(R"({"source": "add.cu", "kernel": "k", "include_dirs": ["inc", "env"]})"));
  Runtime serving(server({.on_miss = OnMiss::fail}));
  preload(serving, bundle);
  const auto serves = [&](const std::vector<std::string>& more = {}) {
    TemplateOptions options{.include_dirs = {dir / "inc", dir / "env"}};
    options.include_dirs.insert(options.include_dirs.end(), more.begin(), more.end());
    try {
      return static_cast<bool>(serving.kernel(Template::from_file(dir / "add.cu", options).specialize("k")));
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::frozen);
      return false;
    }
  };
  EXPECT_TRUE(serves());
  dir.write("env/lib/step.h", "#define STEP 2");
  EXPECT_FALSE(serves());
  std::filesystem::remove_all(dir / "env");
  EXPECT_TRUE(serves());
  EXPECT_TRUE(serves({dir / "unrelated"}));
  dir.write("override/cuda_fp16.h", "");
  EXPECT_FALSE(serves({dir / "override"}));
  add_amount(2);
  EXPECT_FALSE(serves());
}

TEST_F(Preload, NeverLoadsADamagedEntry) {
  build(write_manifest(two));
  std::string bytes = read_file(bundle);
  bytes[bytes.size() - 100] ^= 1;
  dir.write("kernels.bundle", bytes);
  const int before = fake_cuda::driver().libraries_loaded;
  EXPECT_TRUE(fails_with([&] { preload(runtime, bundle); }, ErrorCode::invalid_file, {"damaged"}));
  EXPECT_EQ(fake_cuda::driver().libraries_loaded, before + 1);
}

TEST_F(Preload, SaysWhichOperationsAnotherReleaseBuiltAndSkipsTheirKernels) {
  const Release builder({1, 2});
  precompile(runtime, read_manifest(runtime, write_manifest(R"({"op": "add"})"), {&builder}),
             {.bundle = bundle});
  const auto report_of = [&](const Catalogue& catalogue) {
    Runtime serving(server());
    return preload(serving, bundle, {&catalogue});
  };
  EXPECT_TRUE(report_of(builder).stale.empty());
  const PreloadReport changed = report_of(Release({1, 3}));
  EXPECT_EQ(changed.loaded, 1U);
  EXPECT_THAT(changed.stale, ::testing::ElementsAre(HasSubstr("another release")));
  EXPECT_THAT(logged(), HasSubstr("build the bundle again"));
  EXPECT_THAT(report_of(Release({1, 2, 3})).stale, ::testing::ElementsAre(HasSubstr("only some")));
  EXPECT_THAT(report_of(ops::catalogue()).stale, ::testing::ElementsAre(HasSubstr("cannot plan")));
}

TEST_F(Freeze, AMissIsTypedAndItsEntryMendsIt) {
  const DeviceScope scope(0);
  freeze(runtime);
  const auto use_template = [&] { runtime.kernel(add_kernel(1)); };
  const auto use_operation = [&] { call_cast(runtime, 7); };
  const Error misses[] = {error_of(use_template), error_of(use_operation)};
  for (const Error& miss : misses) EXPECT_EQ(miss.code(), ErrorCode::frozen);
  EXPECT_EQ(runtime.counters().compiles, 0U);

  Runtime builder(with());
  precompile(builder, manifest_of(misses[0].manifest_entry() + "," + misses[1].manifest_entry()));
  EXPECT_NO_THROW(use_template());
  EXPECT_NO_THROW(use_operation());
}

TEST_F(Freeze, CoversFuturesPtxAndDumps) {
  runtime.compile(add_kernel(1), hopper());
  Runtime dumping(with({.dump_dir = dir / "dump"}));
  freeze(dumping);
  EXPECT_TRUE(fails_with([&] { dumping.compile_async(add_kernel(2), hopper()).get(); }, ErrorCode::frozen));
  EXPECT_TRUE(fails_with([&] { dumping.ptx(add_kernel(1), hopper()); }, ErrorCode::frozen));
  dumping.compile(add_kernel(1), hopper());
  for (const auto& file : std::filesystem::recursive_directory_iterator(dir / "dump"))
    EXPECT_NE(file.path().extension(), ".ptx");
}

TEST_F(Freeze, CanWarnInsteadAndBeUndone) {
  freeze(runtime, {.warn_only = true});
  EXPECT_EQ(runtime.compile(add_kernel(1), hopper())->origin, Origin::compiled);
  EXPECT_THAT(logged(), HasSubstr(add_kernel(1).manifest_entry()));
  unfreeze(runtime);
  runtime.compile(add_kernel(2), hopper());
  EXPECT_EQ(runtime.counters().frozen_misses, 1U);
}

TEST_F(Freeze, CanForbidALoadOfWhatIsCompiledOrLoadedElsewhere) {
  const DeviceScope scope(0);
  runtime.kernel(add_kernel(1));
  runtime.compile(add_kernel(2), hopper());
  freeze(runtime, {.forbid_loads = true});
  EXPECT_NO_THROW(runtime.kernel(add_kernel(1)));
  EXPECT_FALSE(runtime.try_kernel(add_kernel(2)));
  EXPECT_TRUE(fails_with([&] { runtime.kernel(add_kernel(2)); }, ErrorCode::frozen, {"loading add<2>"}));
  const DeviceScope other(2);
  EXPECT_TRUE(fails_with([&] { runtime.kernel(add_kernel(1)); }, ErrorCode::frozen, {"loading add<1>"}));
  EXPECT_EQ(runtime.counters().loads, 1U);
}

}  // namespace
}  // namespace cukiln::test
