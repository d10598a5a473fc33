#include <bit>

#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {

const SourceFiles& device_vocabulary();

namespace {

TEST(Formats, ReferenceEncodesKnownE5m6Values) {
  const testing::HostTensor data(DType::u8, {1, 12});
  const float values[] = {1, -2, 65024, 0x1p-14F, 0x1p-20F, 1.75F * 0x1p-20F, -0.0F, 1 + 3 * 0x1p-7F};
  for (int column = 0; column < 8; ++column)
    quant::reference::set_element(data.view(), 0, column, values[column]);
  const auto* words = static_cast<const std::uint32_t*>(data.view().data);
  EXPECT_EQ(std::vector(words, words + 3), (std::vector<std::uint32_t>{0x3C0C007B, 0xF0400010, 0x018003C2}));
  EXPECT_EQ(quant::reference::element(data.view(), 0, 2), 65024);
  EXPECT_EQ(quant::reference::element(data.view(), 0, 5), 0x1p-20F);
}

TEST(Formats, ReferenceRoundsE2m1TiesToEven) {
  const testing::HostTensor data(DType::i8, {1, 4});
  const float values[] = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.1};
  for (int column = 0; column < 8; ++column)
    quant::reference::set_element(data.view(), 0, column, values[column]);
  EXPECT_EQ(*static_cast<const std::uint32_t*>(data.view().data), 0x86644220);
}

class FormatsGpu : public GpuTest {
 protected:
  static void expect_exact_on_both_paths(const HostCase& inputs) {
    EXPECT_TRUE(matches_reference(inputs));
    EXPECT_TRUE(matches_reference(inputs, portable_runtime()));
  }
};

TEST_F(FormatsGpu, EncodeEvery16BitValue) {
  for (const std::string settings : {"dtype=bf16 fmt=e4m3", "dtype=bf16 fmt=e2m1", "dtype=f16 fmt=e4m3"}) {
    const HostCase inputs("quant.per_token_cast",
                          "num_tokens=512 hidden=128 precomputed_sf=true " + settings);
    fill_with(inputs.view("sf"), 1);
    for (int bits = 0; bits < 65536; ++bits) inputs["x"].raw<std::uint16_t>(bits / 128, bits % 128) = bits;
    expect_exact_on_both_paths(inputs);
  }
}

TEST_F(FormatsGpu, ScaleEveryBf16Maximum) {
  for (const std::string settings : {"", "round_sf=true", "fmt=e2m1", "fmt=e2m1 round_sf=true"}) {
    const HostCase inputs("quant.per_token_cast",
                          "num_tokens=65536 hidden=16 num_per_channels=16 " + settings);
    fill_with(inputs.view("x"), 0);
    for (int bits = 0; bits < 65536; ++bits) inputs["x"].raw<std::uint16_t>(bits, bits % 16) = bits;
    expect_exact_on_both_paths(inputs);
  }
}

TEST_F(FormatsGpu, EncodeE5m6OnAndBesideEveryTie) {
  const HostCase inputs("quant.per_token_cast", "num_tokens=3 hidden=65536 dtype=f32 fmt=e5m6");
  for (int row = 0; row < 3; ++row) {
    for (std::uint32_t high = 0; high < 65536; ++high) {
      const auto value = std::bit_cast<float>((high << 16) + row - 1);
      inputs["x"].raw<float>(row, high) = std::fabs(value) > 65024 ? 65024 : value;
    }
  }
  expect_exact_on_both_paths(inputs);
}

TEST_F(FormatsGpu, DecodeEveryCode) {
  for (const std::string settings : {"dtype=e4m3", "dtype=i8", "dtype=u8", "dtype=u8 out_dtype=f32"}) {
    const HostCase inputs("quant.cast_back", "num_tokens=64 hidden=4096 x_block_size=none " + settings);
    TensorView bytes = inputs.view("x");
    bytes.dtype = DType::u8;
    host::Random(1).fill_integers(bytes, 0, 256);
    expect_exact_on_both_paths(inputs);
  }
}

/// The f32 values `gate` for which a statement's result is true.
std::int64_t count_gates_where(const std::string& statements) {
  const std::string source = R"cuda(
#include "common/silu.cuh"
#include "common/square_roots.cuh"
using namespace cukiln;
__device__ bool same(float a, float b) { return __float_as_uint(a) == __float_as_uint(b) || (a != a && b != b); }
__device__ bool holds(float gate) {
  const float denominator = __fadd_rn(1, expf(-gate)), silu = __fdiv_rn(gate, denominator);
)cuda" + statements + R"cuda(
}
__global__ void count_gates(unsigned long long* total) {
  unsigned found = 0;
  for (unsigned high = 0; high < 4096; ++high) found += holds(__uint_as_float(high << 20 | global_thread_index()));
  atomicAdd(total, found);
})cuda";
  const testing::HostTensor zero(DType::i64, {1});
  zero.elements().set(0, 0);
  const testing::DeviceTensor total(zero);
  runtime()
      .kernel(Template::from_string(source, {.headers = device_vocabulary()}).specialize("count_gates"))
      .launch({.grid = 4096, .block = 256}, total.data());
  return total.download().elements().raw<std::int64_t>(0);
}

TEST_F(FormatsGpu, SiluEqualsIeeeDivisionForEveryF32) {
  EXPECT_EQ(count_gates_where(
                "const auto found = activations_of(Vector<float, 1>{gate});"
                "return same(found.silu[0], silu) && same(found.sigmoid[0], __fdiv_rn(1, denominator));"),
            std::int64_t{1} << 32);
}

TEST_F(FormatsGpu, SquareRootsEqualIeeeForEveryF32) {
  EXPECT_EQ(count_gates_where("return same(square_roots(Vector<float, 1>{gate})[0], __fsqrt_rn(gate));"),
            std::int64_t{1} << 32);
}

TEST_F(FormatsGpu, SiluEstimateKeepsItsBoundForEveryF32) {
  EXPECT_EQ(count_gates_where("return fabsf(gate) > kEstimableGate || gate != gate ||"
                              "fabs(double(estimate_silu(gate)) - silu) < kSiluEstimateError * 0x1p-24 * "
                              "fabs(double(silu)) + 1e-300;"),
            std::int64_t{1} << 32);
}

TEST_F(FormatsGpu, RequantiseEveryCodeToE2m1UnderEveryScale) {
  for (const std::string dtype : {"e4m3", "i8"}) {
    const HostCase inputs(
        "quant.per_token_cast",
        "num_tokens=1024 hidden=512 x_block_size=1x32 x_sf_layout=ue8m0 fmt=e2m1 round_sf=true dtype=" +
            dtype);
    TensorView bytes = inputs.view("x"), scales = inputs.view("x_sf");
    bytes.dtype = scales.dtype = DType::u8;
    host::Random random(1);
    random.fill_integers(bytes, 0, 256);
    for (int at = 0; at < scales.numel(); ++at) {
      const std::int64_t exponent = at / 64 * 9 / 10 + random.integer(0, at % 7 + 1);
      host::Elements(scales).set(static_cast<double>(exponent), at / 16, at % 16);
    }
    expect_exact_on_both_paths(inputs);
  }
}

}  // namespace
}  // namespace cukiln::test
