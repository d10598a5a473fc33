// The FP8 products by cuBLASLt, which is opened on first need. It has no grouped form, so each group is a
// call, with row counts that the host has read beforehand. The few names of its ABI are declared here, to
// need no header.

#include <cukiln/gpu_resources.hpp>

#include "runtime/compiler/cuda_folders.hpp"
#include "support/shared_library.hpp"
#include "tools/bench/families/gemm.hpp"

namespace cukiln::bench {
namespace {
namespace cublas {

enum Status { kSuccess = 0, kNotSupported = 15 };
enum DataType { kF32 = 0, kF16 = 2, kBf16 = 14, kE4m3 = 28 };
enum MatmulAttribute { kTransposeA = 3, kAScale = 17, kBScale = 18, kAScaleMode = 31, kBScaleMode = 32 };
enum LayoutAttribute { kBatchCount = 5, kBatchStride = 6 };
enum ScaleMode { kPerStrip = 4, kPerBlock = 5 };
constexpr int kComputeF32 = 68;
constexpr int kMaxWorkspaceAttribute = 1;
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;
/// Block scales need the rows, and their own stride, on this many.
constexpr int kScaleAlignment = 4;

struct Heuristic {
  std::uint64_t algorithm[8];
  std::size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

SharedLibrary open_library() {
  std::vector<std::string> names = {"libcublasLt.so.12"};
  if (driver_version() >= 13000) names.insert(names.begin(), "libcublasLt.so.13");
  std::vector<std::string> folders = cuda_library_folders("cublas");
  folders.emplace_back();
  if (SharedLibrary library = SharedLibrary::find(names, folders)) return library;
  detail::fail(ErrorCode::unsupported_target, names.front(),
               " was not found; set CUDA_HOME or install nvidia-cublas");
}

template <class... Args>
int status_of(const char* name, Args... args) {
  static const SharedLibrary library = open_library();
  auto* function = library.symbol<int(Args...)>(name);
  if (function == nullptr) detail::fail(ErrorCode::unsupported_target, "this cuBLASLt lacks ", name);
  return function(args...);
}

/// The arguments must have the types that the function declares.
template <class... Args>
void call(const char* name, Args... args) {
  const int status = status_of(name, args...);
  if (status == kNotSupported)
    detail::fail(ErrorCode::unsupported_target, "cuBLASLt has no kernel for this case");
  if (status != kSuccess) detail::fail(ErrorCode::internal, name, " failed with status ", status);
}

/// A handle or descriptor. The names of its functions all start with `kind`.
class Object {
 public:
  template <class... Args>
  explicit Object(const std::string& kind, Args... args) : kind_(kind) {
    void* made = nullptr;
    call((kind + "Create").c_str(), &made, args...);
    handle_.reset(made, [destroy = kind + "Destroy"](void* handle) { status_of(destroy.c_str(), handle); });
  }

  void* get() const { return handle_.get(); }
  template <class T>
  void set(int attribute, T value) const {
    call((kind_ + "SetAttribute").c_str(), get(), attribute, static_cast<const void*>(&value), sizeof(T));
  }

 private:
  std::string kind_;
  std::shared_ptr<void> handle_;
};

/// A row-major matrix, which cuBLASLt sees as its column-major transpose.
Object layout_of(const TensorView& view, std::int64_t rows, std::int64_t batch) {
  const DataType wide = view.dtype == DType::bf16 ? kBf16 : kF16;
  Object layout("cublasLtMatrixLayout", view.dtype == DType::e4m3 ? kE4m3 : wide, view.shape[2], rows,
                view.strides[1]);
  layout.set(kBatchCount, static_cast<std::int32_t>(batch));
  layout.set(kBatchStride, view.strides[0]);
  return layout;
}

/// One call. Its transposed result is b * transpose(a), so b is cuBLASLt's A.
struct Matmul {
  Matmul(const gemm::Product& product, const gemm::RowRun& run, std::int64_t batch)
      : a(row_address(product.a, run.matrix, run.row)),
        b(row_address(product.b, run.group, 0)),
        out(row_address(product.out, run.matrix, run.row)),
        a_layout(layout_of(product.a, run.rows, batch)),
        b_layout(layout_of(product.b, product.b.shape[1], batch)),
        out_layout(layout_of(product.out, run.rows, batch)) {
    description.set(kTransposeA, 1);
  }

  void* a;
  void* b;
  void* out;
  Object a_layout;
  Object b_layout;
  Object out_layout;
  Object description{"cublasLtMatmulDesc", kComputeF32, kF32};
  DeviceBuffer a_scales;
  DeviceBuffer b_scales;
  Heuristic chosen{};
};

/// The scales of some rows of one matrix, with other strides.
DeviceBuffer repacked(const TensorView& scales, std::int64_t matrix, std::int64_t first, std::int64_t rows,
                      std::int64_t row_stride, std::int64_t block_stride) {
  const std::int64_t blocks = scales.shape[2];
  const TensorView part(row_address(scales, matrix, first), DType::f32, {rows, blocks},
                        {scales.strides[1], scales.strides[2]});
  const std::vector<std::byte> bytes = download_bytes(part);
  std::vector<float> values(std::max(rows * row_stride, blocks * block_stride));
  host::copy(part.at(bytes.data()), {values.data(), DType::f32, {rows, blocks}, {row_stride, block_stride}});
  return DeviceBuffer(values);
}

Matmul block_scaled_matmul(const gemm::Product& product, gemm::RowRun run) {
  // The extra rows are padding, or those of a later call.
  run.rows = kit::round_up(run.rows, kScaleAlignment);
  if (run.row + run.rows > product.a.shape[1]) {
    detail::fail(ErrorCode::unsupported_target, "cuBLASLt needs a multiple of ", kScaleAlignment, " rows");
  }
  Matmul matmul(product, run, 1);
  matmul.a_scales = repacked(product.a_scale, run.matrix, run.row, run.rows, 1, run.rows);
  matmul.b_scales = repacked(product.b_scale, run.group, 0, product.b_scale.shape[1],
                             kit::round_up(product.b_scale.shape[2], kScaleAlignment), 1);
  if (status_of("cublasLtGetVersion") < 120900) {
    detail::fail(ErrorCode::unsupported_target, "block scales need cuBLASLt 12.9 or later");
  }
  matmul.description.set(kAScaleMode, kPerBlock);
  matmul.description.set(kBScaleMode, kPerStrip);
  matmul.description.set(kAScale, matmul.b_scales.data());
  matmul.description.set(kBScale, matmul.a_scales.data());
  return matmul;
}

class Products {
 public:
  explicit Products(const GemmCase& of) {
    if (!of.per_tensor) {
      for (const gemm::RowRun& run : of.runs) matmuls_.push_back(block_scaled_matmul(of.product, run));
    } else if (!of.runs.empty()) {
      const Matmul& matmul = matmuls_.emplace_back(of.product, of.runs.front(), of.product.a.shape[0]);
      matmul.description.set(kAScale, of.product.b_scale.data);
      matmul.description.set(kBScale, of.product.a_scale.data);
    }
    const Object preference("cublasLtMatmulPreference");
    preference.set(kMaxWorkspaceAttribute, kWorkspaceBytes);
    for (Matmul& matmul : matmuls_) {
      int found = 0;
      call("cublasLtMatmulAlgoGetHeuristic", handle_.get(), matmul.description.get(), matmul.b_layout.get(),
           matmul.a_layout.get(), matmul.out_layout.get(), matmul.out_layout.get(), preference.get(), 1,
           &matmul.chosen, &found);
      if (found == 0) detail::fail(ErrorCode::unsupported_target, "cuBLASLt has no kernel for this case");
    }
  }

  void run(Stream stream) const {
    const float one = 1;
    const float zero = 0;
    for (const Matmul& matmul : matmuls_) {
      call("cublasLtMatmul", handle_.get(), matmul.description.get(), &one, matmul.b, matmul.b_layout.get(),
           matmul.a, matmul.a_layout.get(), &zero, matmul.out, matmul.out_layout.get(), matmul.out,
           matmul.out_layout.get(), &matmul.chosen.algorithm, workspace_.data(), kWorkspaceBytes, stream);
    }
  }

 private:
  Object handle_{"cublasLt"};
  DeviceBuffer workspace_{kWorkspaceBytes};
  std::vector<Matmul> matmuls_;
};

}  // namespace cublas
}  // namespace

Implementation make_cublas_gemm(Runtime& /*runtime*/, const kit::Call& call) {
  return {[products = std::make_shared<const cublas::Products>(GemmCase(call))](Stream stream) {
    products->run(stream);
  }};
}

}  // namespace cukiln::bench
