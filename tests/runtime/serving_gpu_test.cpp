// The whole path of docs/deployment.md, each step a process of its own.
#include <llvm/Support/Program.h>

#include <cukiln/testing/gtest.hpp>

#include "runtime/compiler/cuda_folders.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

class ServingGpu : public testing::GpuTest {
 protected:
  /// The output, and then the exit status.
  std::string run(const std::vector<llvm::StringRef>& command) const {
    const ScratchDir output;
    const std::string file = output / "text";
    const int status = llvm::sys::ExecuteAndWait(command.front(), command, {}, {{}, {file}, {file}});
    return read_file(file) + "status " + std::to_string(status);
  }

  const ScratchDir dir;
  const std::string tool = own_folder() + "/../bin/cukiln";
  const std::string sample = own_folder() + "/../bin/frozen_serving_sample";
};

TEST_F(ServingGpu, RecordsPrecompilesWithoutTheGpuAndServesFrozenWithoutNvrtc) {
  if (!std::filesystem::exists(sample)) GTEST_SKIP() << "the samples are not built";
  const std::string manifest = dir / "recorded.json";
  const std::string bundle = dir / "kernels.bundle";
  {
    const ScopedEnv variables[] = {{"CUKILN_CACHE_DIR", dir / "warm-up"}, {"CUKILN_RECORD", manifest}};
    ASSERT_THAT(run({sample, "--jit"}), ::testing::EndsWith("status 0"));
  }
  {
    const ScopedEnv variables[] = {{"CUKILN_CACHE_DIR", dir / "builder"}, {"CUDA_VISIBLE_DEVICES", ""}};
    ASSERT_THAT(run({tool, "precompile", manifest, "--bundle", bundle}),
                HasSubstr("0 cached, 0 failed\nstatus 0"));
  }
  const ScopedEnv variables[] = {{"CUKILN_CACHE_DIR", dir / "server"}, {"CUKILN_NVRTC", dir / "absent"}};
  EXPECT_THAT(run({sample, bundle}), HasSubstr("right results; 0 compiles"));
  EXPECT_FALSE(std::filesystem::exists(dir / "server"));
  EXPECT_THAT(run({sample, "--jit"}), HasSubstr("there is no NVRTC"));
}

}  // namespace
}  // namespace cukiln::test
