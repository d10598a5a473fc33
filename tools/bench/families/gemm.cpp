// The FP8 products in `cukiln bench`: FlashInfer's names for them, their back ends, and a naive reference.
#include "tools/bench/families/gemm.hpp"

#include <cukiln/gpu_resources.hpp>

namespace cukiln::bench {
namespace {

constexpr const char* kNaiveGemmSource = R"cuda(
#include <cukiln/device/types.cuh>
struct Rows { const void* data; long row_stride, column_stride; };
// One thread for each result, on CUDA cores. A block of 16 x 16 threads shares 128 elements of its rows at a time.
template <class Out>
__global__ void naive_gemm(Rows a, Rows b, Rows a_scale, Rows b_scale, Rows out, long m, long n, long k) {
  __shared__ float left[16][129], right[16][129];
  const long across = (n + 15) / 16, top = blockIdx.x / across * 16, first = blockIdx.x % across * 16;
  const long row = top + threadIdx.y, column = first + threadIdx.x;
  const auto value = [&](Rows of, long rows, long at_row, long at) {
    return at_row < rows && at < k ? float(static_cast<const cukiln::e4m3*>(of.data)[at_row * of.row_stride + at]) : 0;
  };
  const auto scale = [](Rows of, long at_row, long block) {
    return static_cast<const float*>(of.data)[at_row * of.row_stride + block * of.column_stride];
  };
  double sum = 0;
  for (long block = 0; block * 128 < k; ++block) {
    __syncthreads();
    for (int i = threadIdx.x; i < 128; i += 16) {
      left[threadIdx.y][i] = value(a, m, row, block * 128 + i);
      right[threadIdx.y][i] = value(b, n, first + threadIdx.y, block * 128 + i);
    }
    __syncthreads();
    float inner = 0;
    for (int i = 0; i < 128; ++i) inner += left[threadIdx.y][i] * right[threadIdx.x][i];
    if (row < m && column < n) sum += double(inner) * scale(a_scale, row, block) * scale(b_scale, column / 128, block);
  }
  if (row < m && column < n) ((Out*)out.data)[row * out.row_stride + column] = Out(float(sum));
}
)cuda";

struct NaiveGemmRows {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

Implementation make_naive_gemm(Runtime& runtime, const kit::Call& call) {
  const GemmCase of(call);
  const Kernel kernel =
      runtime.kernel(Template::from_string(kNaiveGemmSource).specialize("naive_gemm", of.product.out.dtype));
  return {[of, kernel](Stream stream) {
    const auto rows = [](const TensorView& view, std::int64_t matrix, std::int64_t row) {
      return NaiveGemmRows{row_address(view, matrix, row), view.strides[1], view.strides[2]};
    };
    const gemm::Product& product = of.product;
    const std::int64_t n = product.b.shape[1];
    for (const gemm::RowRun& run : of.runs) {
      kernel.launch(
          {.grid = kit::ceil_div(run.rows, 16) * kit::ceil_div(n, 16), .block = {16, 16}, .stream = stream},
          rows(product.a, run.matrix, run.row), rows(product.b, run.group, 0),
          rows(product.a_scale, run.matrix, run.row), rows(product.b_scale, run.group, 0),
          rows(product.out, run.matrix, run.row), run.rows, n, product.b.shape[2]);
    }
  }};
}

void translate_groupwise(Settings& settings) {
  parse_integer("tile_size", take_setting(settings, "tile_size").value_or("128"), 128, 128);
  // Blackwell's choice of one SM or two; here the planner pairs SMs by itself.
  parse_integer("mma_sm", take_setting(settings, "mma_sm").value_or("1"), 1, 2);
  std::string mode = take_setting(settings, "scale_major_mode").value_or("MN");
  settings.emplace_back("scale_major_mode", std::move(mode));
}

void translate_dense_groupwise(Settings& settings) {
  translate_groupwise(settings);
  parse_integer("group_size", take_setting(settings, "group_size").value_or("1"), 1, 1);
}

/// There, m counts the rows of one group.
void translate_grouped_groupwise(Settings& settings) {
  using Limits = gemm::ProductOperation;
  translate_groupwise(settings);
  const std::int64_t groups =
      parse_integer("group_size", take_setting(settings, "group_size").value_or("1"), 1, Limits::kMaxSize);
  settings.emplace_back("num_groups", std::to_string(groups));
  if (const auto rows = take_setting(settings, "m")) {
    settings.emplace_back("m", std::to_string(groups * parse_integer("m", *rows, 0, Limits::kMaxRows)));
  }
}

void translate_bmm(Settings& settings) {
  for (const char* name : {"input_dtype", "mat2_dtype"}) {
    const std::string dtype = take_setting(settings, name).value_or("fp8_e4m3");
    detail::require(dtype == "fp8_e4m3", "--", name, " is ", dtype, "; expected fp8_e4m3");
  }
}

const RoutineAlias kGemmAliases[] = {
    {"gemm_fp8_nt_groupwise", "gemm.fp8", translate_dense_groupwise},
    {"group_gemm_fp8_nt_groupwise", "gemm.fp8_grouped", translate_grouped_groupwise},
    {"bmm_fp8", "gemm.bmm_fp8", translate_bmm},
};

const Backend kGemmBackends[] = {
    {"gemm.fp8", "cublas", make_cublas_gemm},
    {"gemm.fp8_grouped", "cublas", make_cublas_gemm},
    {"gemm.fp8_masked", "cublas", make_cublas_gemm},
    {"gemm.bmm_fp8", "cublas", make_cublas_gemm},
    {"gemm.fp8", "naive", make_naive_gemm, Backend::Role::reference},
    {"gemm.fp8_grouped", "naive", make_naive_gemm, Backend::Role::reference},
    {"gemm.fp8_masked", "naive", make_naive_gemm, Backend::Role::reference},
    {"gemm.bmm_fp8", "naive", make_naive_gemm, Backend::Role::reference},
};

}  // namespace

std::vector<std::byte> download_bytes(const TensorView& view) {
  const DeviceBuffer copy(view.storage_bytes());
  if (copy.size() == 0) return {};
  copy_async(copy.data(), view.data, copy.size(), nullptr);
  return copy.to_vector<std::byte>();
}

GemmCase::GemmCase(const kit::Call& call)
    : product(static_cast<const gemm::ProductOperation&>(call.operation()).product_of(call)),
      per_tensor(call.list(call.operation().tensor("a_scale").index)[0].rank == 0) {
  const std::vector<std::byte> index = download_bytes(product.index);
  gemm::Product on_host = product;
  on_host.index = product.index.at(index.data());
  runs = gemm::row_runs(on_host);
}

}  // namespace cukiln::bench
