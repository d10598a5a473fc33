// What the tests of the products share.
#pragma once

#include <cukiln/ops/gemm.hpp>
#include <functional>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {

/// Between them: every height, both pairings, every depth, and widths that do and do not divide 128.
inline constexpr const char* kGemmTilings[] = {
    "tile_m=16 tile_n=8",
    "tile_m=32 tile_n=56",
    "tile_m=64 tile_n=112",
    "tile_m=128 tile_n=176 pairing=2",
    "tile_m=128 tile_n=192 pairing=1",
    "tile_m=256 tile_n=128 pairing=1",
};

class Fp8Test : public GpuTest {
 protected:
  void SetUp() override {
    CUKILN_SKIP_WITHOUT_GPU();
    if (device_of().target.sm() < 89) GTEST_SKIP() << "the FP8 products need sm_89 or later";
  }
};

/// The GPU's own main loop, and the portable one.
inline std::array<Runtime*, 2> both_runtimes() { return {&runtime(), &portable_runtime()}; }

inline void set_integers(const HostCase& inputs, const char* tensor, const std::vector<int>& values) {
  ASSERT_EQ(inputs.view(tensor).numel(), std::ssize(values));
  for (std::size_t at = 0; at < values.size(); ++at) inputs[tensor].raw<int>(at) = values[at];
}

/// Fills the chosen rows, counted through all of a tensor's matrices, with NaN.
inline void spoil_rows(const TensorView& view, const std::function<bool(std::int64_t)>& is_chosen) {
  host::for_each_row(view, [&](char* row, std::int64_t number) {
    if (is_chosen(number)) std::fill_n(row, view.shape[view.rank - 1] * size_of(view.dtype), '\xFF');
  });
}

/// Succeeds if the chosen rows of a result still hold the bytes that a DeviceCase starts with.
inline ::testing::AssertionResult rows_are_untouched(const TensorView& view,
                                                     const std::function<bool(std::int64_t)>& is_chosen) {
  std::int64_t written = 0;
  const std::string poison(view.shape[view.rank - 1] * size_of(view.dtype), '\xFF');
  host::for_each_row(view, [&](const char* row, std::int64_t number) {
    if (is_chosen(number) && std::string_view(row, poison.size()) != poison) ++written;
  });
  return written == 0 ? ::testing::AssertionSuccess()
                      : ::testing::AssertionFailure() << written << " rows were written";
}

/// The tensor on the GPU.
inline const TensorView& device_view(DeviceCase& device, const char* tensor) {
  return device.call().list(device.call().operation().tensor(tensor).index)[0];
}

}  // namespace cukiln::test
