// Templates as engines write them, on NVIDIA's own header libraries.
#include "tests/runtime/support/provisioned.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

class EngineTemplate : public RuntimeTest {
 protected:
  /// Each step reads the files again in a new runtime, as a new process would.
  void compiles_hits_and_misses_after_an_edit(const char* text, const char* kernel,
                                              const TemplateOptions& options) {
    const std::string path = dir.write("kernel.cu", text);
    const auto fetch = [&] {
      return Runtime(with()).compile(Template::from_file(path, options).specialize(kernel), hopper());
    };
    dir.write("tile.cuh", "constexpr int kTile = 64;\n");
    const BinaryPtr first = fetch();
    EXPECT_EQ(first->origin, Origin::compiled);
    EXPECT_EQ(fetch()->origin, Origin::disk);
    dir.write("tile.cuh", "constexpr int kTile = 128;\n");
    const BinaryPtr edited = fetch();
    EXPECT_EQ(edited->origin, Origin::compiled);
    EXPECT_TRUE(edited->cubin != first->cubin);
  }
};

TEST_F(EngineTemplate, CubReduction) {
  compiles_hits_and_misses_after_an_edit(R"(
    #include <cub/block/block_reduce.cuh>
    #include "tile.cuh"
    template <class T> __global__ void block_sum(const T* x, T* sum) {
      using Reduce = cub::BlockReduce<T, kTile>;
      __shared__ typename Reduce::TempStorage storage;
      const T total = Reduce(storage).Sum(x[threadIdx.x]);
      if (threadIdx.x == 0) *sum = total;
    })",
                                         "block_sum<float>", {});
}

TEST_F(EngineTemplate, CuteTranspose) {
  if (cutlass_headers().empty()) GTEST_SKIP() << "no CUTLASS; run scripts/provision.sh --tests";
  compiles_hits_and_misses_after_an_edit(R"(
    #include <cute/tensor.hpp>
    #include "tile.cuh"
    template <class T> __global__ void transpose(const T* x, T* y) {
      using namespace cute;
      const auto shape = make_shape(Int<kTile>{}, Int<8>{});
      const auto threads = make_layout(make_shape(Int<32>{}, Int<4>{}));
      const Tensor from = make_tensor(make_gmem_ptr(x), make_layout(shape, LayoutLeft{}));
      Tensor to = make_tensor(make_gmem_ptr(y), make_layout(shape, LayoutRight{}));
      copy(local_partition(from, threads, threadIdx.x), local_partition(to, threads, threadIdx.x));
    })",
                                         "transpose<float>", {.include_dirs = {cutlass_headers()}});
}

}  // namespace
}  // namespace cukiln::test
