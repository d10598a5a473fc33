#include "gemm/product.hpp"

namespace cukiln::gemm {
namespace {

using namespace detail;

class Bmm final : public ProductOperation {
 public:
  Bmm()
      : ProductOperation(
            "gemm.bmm_fp8",
            "Multiplies e4m3 batches with one scale each: a (batch, m, k) by column-major b (batch, k, n)") {
    m.usual(4);
    n.usual(1024);
  }

  Field<std::int64_t> batch_size = count("batch_size", "Matrices in a and b").at_most(kMaxSize).usual(64);

  void infer(Call& call) const override {
    call.set(batch_size, call.ranked(a, 3).shape[0]);
    call.set(m, call[a].shape[1]);
    call.set(k, call[a].shape[2]);
    call.set(n, call.ranked(b, 3).shape[2]);
  }

  void layout(Layouts& layouts) const override {
    const Extent batch = layouts.extent(batch_size);
    const Extent rows = layouts.extent(m);
    layouts.set(a, DType::e4m3, {batch, rows, layouts[k]}).any_row_stride().aligned(16);
    layouts.set(b, DType::e4m3, {batch, layouts[k], layouts[n]}, {layouts[k] * layouts[n], 1, layouts[k]})
        .any_stride(0)
        .any_stride(2)
        .aligned(16);
    layouts.set(a_scale, DType::f32, {});
    layouts.set(b_scale, DType::f32, {});
    layouts.set(out, layouts[out_dtype], {batch, rows, layouts[n]}).any_row_stride().aligned(16);
  }

  void prepare(Plan& plan) const override { add_tilings(plan, Form::batched, kUsualBatch); }

  std::vector<std::string> examples() const override { return {"batch_size=5 m=19 n=200 k=400 tile_m=32"}; }

 private:
  static constexpr std::int64_t kUsualBatch = 16;

  /// Strides of 0 make the one scale stand for every block's.
  Product product_of(const Call& call) const override {
    const auto repeated = [&](const TensorField& scale, std::int64_t rows) {
      return TensorView(call[scale].data, DType::f32,
                        {call[batch_size], rows, ceil_div(call[k], kScaleBlock)}, {0, 0, 0});
    };
    return {.form = Form::batched,
            .a = call[a],
            .b = transposed(call[b]),
            .a_scale = repeated(a_scale, call[m]),
            .b_scale = repeated(b_scale, ceil_div(call[n], kScaleBlock)),
            .out = call[out],
            .usual_rows = call[m]};
  }
};

const Registration kBmm = registration<Bmm>();

}  // namespace

void bmm_fp8(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
             const TensorView& a_scale, const TensorView& b_scale, const BmmOptions& options,
             const TensorView& out) {
  Call call = described<Bmm>().call_with(a, b, a_scale, b_scale, out, options.enable_pdl);
  run(runtime, stream, call);
}

}  // namespace cukiln::gemm
