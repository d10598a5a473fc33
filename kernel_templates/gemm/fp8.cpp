#include "gemm/product.hpp"

namespace cukiln::gemm {
namespace {

using namespace detail;

class Dense final : public BlockScaledOperation {
 public:
  Dense() : BlockScaledOperation("gemm.fp8", "Multiplies block-scaled e4m3 matrices: a (m, k) by b (n, k)") {
    m.usual(4096);
  }

  void infer(Call& call) const override {
    call.set(m, call.ranked(a, 2).shape[0]);
    call.set(k, call[a].shape[1]);
    call.set(n, call.ranked(b, 2).shape[0]);
  }

  void layout(Layouts& layouts) const override { layout_matrices(layouts, std::nullopt, std::nullopt); }
  void prepare(Plan& plan) const override { add_tilings(plan, Form::batched, 1); }

  std::vector<std::string> examples() const override {
    return {
        "m=300 n=392 k=1024",
        "m=700 n=392 k=656 scale_major_mode=MN out_dtype=f16 tile_m=256 tile_n=128 pairing=1 enable_pdl=true",
    };
  }

 private:
  Product product_of(const Call& call) const override { return matrices_of(call, Form::batched); }
};

const Registration kDense = registration<Dense>();

}  // namespace

void fp8(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b, const TensorView& a_scale,
         const TensorView& b_scale, const Options& options, const TensorView& out) {
  const auto& op = described<Dense>();
  Call call = op.call_with(a, b, a_scale, b_scale, out, options.enable_pdl);
  call.set(op.scale_major_mode, options.scale_major_mode);
  run(runtime, stream, call);
}

}  // namespace cukiln::gemm
