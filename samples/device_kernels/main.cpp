// Runs the three lessons against the host:  device_kernels_sample samples/device_kernels
// Without a Hopper GPU it only compiles them.
#include <cmath>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/tensor_map.hpp>
#include <cukiln/testing/tensors.hpp>

using cukiln::DType;
using cukiln::testing::DeviceTensor;
using cukiln::testing::HostTensor;

namespace {

constexpr int kRows = 192, kWidth = 512, kTile = 64;

bool matches(const char* name, const DeviceTensor& result, const std::function<double(int, int)>& expected) {
  const HostTensor reference(result.view());
  for (int row = 0; row < result.view().shape[0]; ++row) {
    for (int column = 0; column < result.view().shape[1]; ++column)
      reference.elements().set(expected(row, column), row, column);
  }
  const auto comparison = cukiln::testing::compare(result.download().view(), reference.view(),
                                                   {.relative = 0x1p-7, .absolute = 1e-3});
  std::printf("%s: %s\n", name, comparison ? "right" : comparison.message.c_str());
  return comparison.passed;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : ".";
  const auto unit_rms = cukiln::Template::from_file(folder + "/1_vectors.cu").specialize("unit_rms", kWidth);
  const auto band_sums = cukiln::Template::from_file(folder + "/2_tiles.cu").specialize("band_sums");
  const auto product = cukiln::Template::from_file(folder + "/3_pipeline.cu").specialize("product");
  cukiln::Runtime runtime;
  for (const auto& lesson : {unit_rms, band_sums, product})
    runtime.compile(lesson, cukiln::Target::parse("sm_90a"));
  if (!cukiln::has_gpu() || cukiln::device_of().target.sm() != 90) {
    std::puts("compiled; there is no Hopper GPU, so nothing was launched");
    return 0;
  }

  const HostTensor host(DType::bf16, {kRows, kWidth});
  cukiln::host::Random(1).fill_normal(host.view());
  const cukiln::host::Elements values = host.elements();
  const auto dot = [&](int left, int right) {
    double sum = 0;
    for (int k = 0; k < kWidth; ++k) sum += double{values.get(left, k)} * values.get(right, k);
    return sum;
  };
  const DeviceTensor x(host), scaled(x.view()), sums(DType::f32, {kRows / kTile, kWidth}),
      gram(DType::f32, {kRows, kRows});

  runtime.kernel(unit_rms).launch({.grid = kRows, .block = kWidth / 8}, x.data(), scaled.data());
  runtime.kernel(band_sums).launch({.grid = {kWidth / kTile, kRows / kTile}, .block = kTile},
                                   cukiln::make_tensor_map(x.view(), {kTile, kTile}), sums.data());
  const cukiln::TensorMap swizzled =
      cukiln::make_tensor_map(x.view(), {kTile, kTile}, cukiln::Swizzle::bytes128);
  runtime.kernel(product).launch(
      {.grid = {kRows / kTile, kRows / kTile}, .block = 160, .shared_bytes = 49 << 10}, swizzled, swizzled,
      gram.data(), kWidth);

  bool is_right = matches("unit_rms", scaled, [&](int row, int k) {
    return values.get(row, k) / std::sqrt(dot(row, row) / kWidth);
  });
  is_right &= matches("band_sums", sums, [&](int band, int column) {
    double sum = 0;
    for (int row = 0; row < kTile; ++row) sum += values.get(band * kTile + row, column);
    return sum;
  });
  is_right &= matches("product", gram, dot);
  return is_right ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
