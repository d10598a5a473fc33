#include "gemm/forms.hpp"

namespace cukiln::gemm {
namespace {

/// `a` and `out`, or `b` and `up`, may have a leading axis.
struct Unscaled {
  static constexpr DType kDType = DType::bf16;

  Unscaled(ProductOperation& op, const Shape& a_lead, const Shape& b_lead)
      : a(op.input("a", "The left operand", kDType, after(a_lead, op.m, op.k))),
        b(op.input("b", "The right operand, with k contiguous", kDType, after(b_lead, op.n, op.k))),
        up(op.input("up", "Makes the result SiLU(a times b) times (a times up)", b).optional()),
        out(op.output("out", "The product", op.out_dtype, after(a_lead, op.m, op.n)).shows(op.out_dtype)) {
    op.n.usual(2304), op.k.usual(1024);
    op.within({.relative = 0x1p-7, .absolute = 1e-4});
    for (const Tensor& tensor : {a, b, up, out}) tensor.any_row_stride().aligned(16);
    // The results are then about 1.
    for (const Tensor& weights : {b, up}) {
      weights.drawn([k = op.k](const TensorView& view, const Call& call, host::Random& random) {
        random.fill_normal(view, 0, 1 / std::sqrt(static_cast<double>(call[k])));
      });
    }
  }

  bool is_gated(const Values& values) const { return values[up.given()]; }
  Product product(const Call& call) const {
    return {.a = stacked(call[a]), .b = stacked(call[b]), .up = stacked(call[up]), .out = stacked(call[out])};
  }

  Tensor a, b, up, out;
};

struct Bf16Dense final : DenseForm<Unscaled> {
  Bf16Dense()
      : DenseForm("gemm.bf16", "Multiplies bf16 matrices, a (m, k) by b (n, k), optionally with SwiGLU") {
    cpp("(a, b, Bf16Options options{up, enable_pdl}, out)");
    examples({"m=300 n=264 k=256 tile_m=64",
              "m=300 n=200 k=136 has_up=true out_dtype=f16 tile_m=128 tile_n=256 pairing=2 enable_pdl=true"});
  }
};

struct Bf16Grouped final : GroupedForm<Unscaled> {
  Bf16Grouped()
      : GroupedForm("gemm.bf16_grouped",
                    "Multiplies each group of rows of bf16 a (m, k) by its matrix in b (groups, n, k)") {
    num_groups.usual(32), grouping.usual(Grouping::group_ends);
    cpp("(a, b, Groups groups{m_indptr, group_ends, row_groups, group_alignment, expected_m}, Bf16Options "
        "options, out, workspace)");
    python("(a, b, m_indptr)");
    examples({"m=301 n=72 k=256 num_groups=150 has_up=true tile_m=16 draw_tiles=1",
              "m=1500 n=136 k=72 num_groups=5 grouping=row_groups tile_m=256 pairing=1",
              "m=301 n=264 k=128 num_groups=3 grouping=m_indptr tile_m=32 draw_tiles=1"});
  }
};

struct Bf16Masked final : MaskedForm<Unscaled> {
  Bf16Masked()
      : MaskedForm("gemm.bf16_masked",
                   "Multiplies the rows in use of bf16 a (groups, m, k) by b (groups, n, k)") {
    cpp("(a, b, Mask mask{masked_m, expected_m}, Bf16Options options, out, workspace)");
    python("(a, b, masked_m, expected_m)");
    examples({"m=70 n=136 k=192 num_groups=5 expected_m=40 has_up=true tile_m=64"});
  }
};

const Registered<Bf16Dense> kBf16Dense;
const Registered<Bf16Grouped> kBf16Grouped;
const Registered<Bf16Masked> kBf16Masked;

}  // namespace
}  // namespace cukiln::gemm
