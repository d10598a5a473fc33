#include "runtime/compiler/toolkit.hpp"

#include "runtime/compiler/worker.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

class Discovery : public RuntimeTest {
 protected:
  /// An ELF file that is named as NVRTC and is not.
  std::string pretend_nvrtc(const std::string& folder, const std::string& major,
                            const std::string& minor) const {
    dir.write(folder + "/libnvrtc-builtins.so." + major + "." + minor, "");
    std::string path = dir / (folder + "/libnvrtc.so." + major);
    std::filesystem::copy_file(compiler::find_worker(), path);
    return path;
  }

  void pretend_driver(const std::string& version) const {
    std::filesystem::remove(dir / "driver/libcuda.so.1");
    std::filesystem::create_symlink(dir.write("driver/libcuda.so." + version, ""),
                                    dir / "driver/libcuda.so.1");
  }
};

TEST_F(Discovery, PrefersAnNvrtcWhoseCubinsTheDriverLoads) {
  const std::string recent = pretend_nvrtc("new", "13", "1");
  const std::string old = pretend_nvrtc("old", "12", "9");
  pretend_nvrtc("too-old", "12", "4");
  const ScopedEnv path("LD_LIBRARY_PATH", dir / "too-old:" + dir / "new:" + dir / "old:" + dir / "driver");
  pretend_driver("580.65.06");
  EXPECT_EQ(compiler::find_nvrtc("").path, recent);
  pretend_driver("570.86.15");
  EXPECT_EQ(compiler::find_nvrtc("").path, old);
  EXPECT_EQ(compiler::find_nvrtc(dir / "new").version, 13010);
}

TEST_F(Discovery, AChosenLibraryThatIsUnusableIsAnErrorAndNoOtherIsTried) {
  for (const std::string& path :
       {dir / "absent.so", dir.write("text.so", "text"), pretend_nvrtc("other", "13", "0")}) {
    Runtime lacking(with({.nvrtc = path}));
    EXPECT_FALSE(lacking.can_compile(hopper()));
    EXPECT_TRUE(fails_with([&] { lacking.compile(add_kernel(1), hopper()); }, ErrorCode::nvrtc_missing,
                           {path, "12.8"}));
  }
}

TEST_F(Discovery, PrefersAnNvrtcThatKnowsTheGpu) {
  const std::string old = pretend_nvrtc("old", "12", "8");
  const std::string recent = pretend_nvrtc("new", "12", "9");
  const ScopedEnv path("LD_LIBRARY_PATH", dir / "old:" + dir / "new");
  EXPECT_EQ(compiler::find_nvrtc("", hopper()).path, old);
  EXPECT_EQ(compiler::find_nvrtc("", Target::for_gpu(103)).path, recent);
}

TEST_F(Discovery, AFailureWithHeadersOfAnotherReleaseNamesBoth) {
  dir.write("toolkit/cuda_runtime_api.h", "#define CUDART_VERSION 11040\n");
  dir.write("toolkit/cuda_fp8.h", "unknown_to_this_compiler x;");
  const Template source = Template::from_string(std::string("#include <cuda_fp8.h>\n") + add_source,
                                                {.include_dirs = {dir / "toolkit"}});
  EXPECT_TRUE(fails_with([&] { runtime.compile(source.specialize("add", 1), hopper()); },
                         ErrorCode::compile_failed,
                         {"cuda_fp8.h(1)", "CUDA 11.4",
                          "NVRTC is " + compiler::cuda_version_text(runtime.compiler_info().version)}));
}

}  // namespace
}  // namespace cukiln::test
