#include <algorithm>
#include <cmath>

#include "gemm/product.hpp"

namespace cukiln::gemm {
namespace {

using namespace detail;

class Masked final : public BlockScaledOperation {
 public:
  Masked()
      : BlockScaledOperation("gemm.fp8_masked",
                             "Multiplies the rows in use of a (groups, m, k) by b (groups, n, k)") {
    couple_rows();
    m.usual(256);
  }

  TensorField masked_m = input("masked_m", "How many rows of each group are in use");

  Field<std::int64_t> num_groups = size("num_groups", "Matrices in a and b").at_most(kMaxSize).usual(6);
  Field<std::int64_t> expected_m =
      option<std::int64_t>("expected_m", "The usual value in masked_m, which chooses the tile size")
          .optional()
          .per_call();

  void infer(Call& call) const override {
    call.set(num_groups, call.ranked(b, 3).shape[0]);
    call.set(n, call[b].shape[1]);
    call.set(m, call.ranked(a, 3).shape[1]);
    call.set(k, call[a].shape[2]);
  }

  void layout(Layouts& layouts) const override {
    layout_matrices(layouts, layouts[num_groups], layouts[num_groups]);
    layouts.set(masked_m, DType::i32, {layouts[num_groups]});
  }

  void prepare(Plan& plan) const override { add_tilings(plan, Form::masked, plan[num_groups]); }

  void generate(const Call& call, host::Random& random) const override {
    ProductOperation::generate(call, random);
    const auto usual = static_cast<double>(usual_rows(call));
    host::Random::fill(call[masked_m], [&] {
      return std::min(std::floor(usual * random.uniform(0.7, 1.3)), static_cast<double>(call[m]));
    });
  }

  std::vector<std::string> examples() const override {
    return {
        "m=70 n=264 k=512 num_groups=5 expected_m=40 tile_m=32",
        "m=300 n=136 k=384 num_groups=35 expected_m=150 scale_major_mode=MN out_dtype=f16 tile_m=256 "
        "tile_n=128 pairing=1",
    };
  }

 private:
  std::int64_t usual_rows(const Call& call) const {
    return std::min(call.values.get_or(expected_m, call[m]), call[m]);
  }

  Product product_of(const Call& call) const override {
    Product product = matrices_of(call, Form::masked);
    product.index = call[masked_m];
    product.usual_rows = usual_rows(call);
    return product;
  }
};

const Registration kMasked = registration<Masked>();

}  // namespace

void fp8_masked(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                const TensorView& a_scale, const TensorView& b_scale, const Mask& mask,
                const Options& options, const TensorView& out) {
  const auto& op = described<Masked>();
  Call call = op.call_with(a, b, a_scale, b_scale, out, options.enable_pdl);
  call.set(op.scale_major_mode, options.scale_major_mode);
  call.set(op.masked_m, mask.masked_m);
  call.values.set_if(op.expected_m, mask.expected_m);
  run(runtime, stream, call);
}

}  // namespace cukiln::gemm
