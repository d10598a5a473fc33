#pragma once

#include <cukiln/deploy.hpp>
#include <cukiln/ops.hpp>
#include <cukiln/ops/quant.hpp>

#include "tests/runtime/driver/fake/fake_cuda.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {

constexpr const char* cast_entry =
    R"({"op": "quant.per_token_cast", "hidden": 256, "dtype": "bf16", "fmt": "e4m3", "num_per_channels": 128})";

/// The call that `cast_entry` stands for, on memory that the fake driver never touches.
inline void call_cast(Runtime& runtime, std::int64_t tokens) {
  quant::per_token_cast(runtime, nullptr, {fake_cuda::region(0), DType::bf16, {tokens, 256}}, {},
                        {fake_cuda::region(1), DType::e4m3, {tokens, 256}},
                        {fake_cuda::region(2), DType::f32, {tokens, 2}});
}

inline std::vector<std::string> labels_of(const Manifest& manifest) {
  std::vector<std::string> labels;
  labels.reserve(manifest.variants.size());
  for (const auto& [specialization, target] : manifest.variants)
    labels.push_back(specialization.instantiation() + " " + target.name());
  return labels;
}

class DeployTest : public RuntimeTest {
 protected:
  DeployTest() { dir.write("add.cu", add_source); }

  std::string write_manifest(const std::string& entries, const std::string& archs = R"(["sm_90a"])") const {
    return dir.write("m.json", R"({"archs": )" + archs + ",\n\"kernels\": [\n" + entries + "]}");
  }
  Manifest read(const std::string& path) { return read_manifest(runtime, path, {&ops::catalogue()}); }
  Manifest manifest_of(const std::string& entries) { return read(write_manifest(entries)); }

  /// A host with no compiler and an empty cache.
  RuntimeOptions server(RuntimeOptions options = {}) {
    options.cache_dir = dir / "server-cache";
    options.nvrtc = dir / "no-nvrtc";
    return with(std::move(options));
  }

  const std::string bundle = dir / "kernels.bundle";
};

}  // namespace cukiln::test
