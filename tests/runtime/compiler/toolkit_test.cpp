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

TEST_F(Discovery, AToolkitsHeadersAreKeyedByVersionAndNotScanned) {
  const auto key_with = [&](const std::string& version, const std::string& header) {
    dir.write("toolkit/cuda_runtime_api.h", "#define CUDART_VERSION " + version + "\n");
    dir.write("toolkit/extra.h", header);
    const Template source = Template::from_string(std::string("#include <extra.h>\n") + add_source,
                                                  {.include_dirs = {dir / "toolkit"}});
    return Runtime(with()).compile(source.specialize("add", 1), hopper())->key;
  };
  const std::string key = key_with("13000", "// one");
  EXPECT_EQ(key_with("13000", "// two"), key);
  EXPECT_NE(key_with("13010", "// two"), key);
}

}  // namespace
}  // namespace cukiln::test
