// Quantises an 8192 x 7168 bf16 matrix to FP8, checks every element and measures the bandwidth.
// With --compile-only, or without a GPU, it stops once the kernels are in the cache.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/host_tensor.hpp>
#include <cukiln/ops/quant.hpp>
#include <cukiln/timer.hpp>
#include <string_view>
#include <vector>

namespace {

using cukiln::DType;
constexpr std::int64_t kRows = 8192;
constexpr std::int64_t kHidden = 7168;
constexpr std::int64_t kGroup = 128;
constexpr std::int64_t kCount = kRows * kHidden;

void get_kernels(cukiln::Runtime& runtime, cukiln::Target target) {
  const cukiln::Settings settings = {{"hidden", std::to_string(kHidden)},
                                     {"dtype", "bf16"},
                                     {"fmt", "e4m3"},
                                     {"num_per_channels", std::to_string(kGroup)}};
  for (const auto& variant :
       cukiln::ops::catalogue().variants(runtime, "quant.per_token_cast", settings, target)) {
    const auto start = std::chrono::steady_clock::now();
    const cukiln::BinaryPtr binary = runtime.compile(variant, target);
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    std::printf("key %s  %s  %-8s %7.2f ms\n", binary->key.c_str(), target.name().c_str(),
                name_of(binary->origin), taken.count());
  }
}

std::int64_t count_wrong(const std::vector<std::uint16_t>& x, const std::vector<std::uint8_t>& codes,
                         const std::vector<float>& scales) {
  std::int64_t wrong = 0;
  for (std::int64_t first = 0; first < kCount; first += kGroup) {
    const auto value = [&](std::int64_t i) {
      return static_cast<float>(cukiln::host::decode(DType::bf16, &x[first + i]));
    };
    float amax = 1e-4F;
    for (std::int64_t i = 0; i < kGroup; ++i) amax = std::max(amax, std::fabs(value(i)));
    wrong += scales[first / kGroup] != amax / 448;
    for (std::int64_t i = 0; i < kGroup; ++i) {
      std::uint8_t expected = 0;
      cukiln::host::encode(DType::e4m3, value(i) * (448 / amax), &expected);
      wrong += codes[first + i] != expected;
    }
  }
  return wrong;
}

bool quantise_and_measure(cukiln::Runtime& runtime) {
  std::vector<std::uint16_t> values(kCount);
  cukiln::host::Random(42).fill_normal({values.data(), DType::bf16, {kRows, kHidden}});
  const cukiln::DeviceBuffer x(values);
  const cukiln::DeviceBuffer codes(kCount);
  const cukiln::DeviceBuffer scales(kCount / kGroup * sizeof(float));
  const auto cast = [&](cukiln::Stream stream) {
    cukiln::quant::per_token_cast(runtime, stream, {x.data(), DType::bf16, {kRows, kHidden}},
                                  {.fmt = cukiln::quant::e4m3, .num_per_channels = kGroup},
                                  {codes.data(), DType::e4m3, {kRows, kHidden}},
                                  {scales.data(), DType::f32, {kRows, kHidden / kGroup}});
  };

  cast(nullptr);
  const std::int64_t wrong = count_wrong(values, codes.to_vector<std::uint8_t>(), scales.to_vector<float>());
  std::printf("check: %ld of %ld codes and scales differ from the CPU reference\n", wrong,
              kCount + kCount / kGroup);

  cukiln::Timer timer(runtime);
  const std::size_t traffic = x.size() + codes.size() + scales.size();
  const double cast_us = timer.time(cast).median_us;
  std::printf("speed: %.1f us on %s, %.2f TB/s, %.2f of a copy of the same traffic\n", cast_us,
              cukiln::device_of().name.c_str(), static_cast<double>(traffic) / cast_us / 1e6,
              timer.time_copy(traffic).median_us / cast_us);
  return wrong == 0;
}

}  // namespace

int main(int argc, char** argv) try {
  cukiln::Runtime runtime;
  get_kernels(runtime, cukiln::has_gpu() ? cukiln::device_of().target : cukiln::Target::parse("sm_90a"));
  if (argc > 1 && std::string_view(argv[1]) == "--compile-only") return 0;
  if (!cukiln::has_gpu()) {
    std::puts("No GPU was found, so nothing was launched: there is no check and no bandwidth to show.");
    return 0;
  }
  return quantise_and_measure(runtime) ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
