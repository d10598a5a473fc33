#include "gemm/forms.hpp"

namespace cukiln::gemm {
namespace {

/// The tensors that all forms have. Inputs are as a cast leaves normal values: the largest of a block near
/// 448.
struct Operands {
  static constexpr double kDeviation = 128;

  Operands(ProductOperation& op, const Shape& left, const Shape& right, const Shape& left_scale,
           const Shape& right_scale, const Shape& result)
      : a(op.input("a", "The left operand", DType::e4m3, left)
              .any_row_stride()
              .aligned(16)
              .normal(0, kDeviation)),
        b(op.input("b", "The right operand, with k contiguous", DType::e4m3, right)
              .aligned(16)
              .normal(0, kDeviation)),
        a_scale(op.input("a_scale", "The scales of a", DType::f32, left_scale)
                    .any_strides()
                    .uniform(0.5 / kDeviation, 1.5 / kDeviation)),
        b_scale(op.input("b_scale", "The scales of b", DType::f32, right_scale).any_strides()),
        out(op.output("out", "The product", op.out_dtype, result)
                .any_row_stride()
                .aligned(16)
                .shows(op.out_dtype)) {
    op.within({.relative = 0.01, .absolute = 0.01});
    // The results are then about 1.
    b_scale.drawn([k = op.k](const TensorView& view, const Call& call, host::Random& random) {
      const double unit = 1 / (kDeviation * std::sqrt(static_cast<double>(call[k])));
      random.fill_uniform(view, 0.5 * unit, 1.5 * unit);
    });
  }

  Tensor a, b, a_scale, b_scale, out;
};

/// With a scale for each block. `a` and `out`, or `b`, may have a leading axis.
struct BlockScaled {
  static constexpr DType kDType = DType::e4m3;

  BlockScaled(ProductOperation& op, const Shape& a_lead, const Shape& b_lead)
      : mode(op.option<ScaleMajor>("scale_major_mode",
                                   "Whether the scales' last axis runs along k or along the rows")
                 .spelled({"K", "MN"})
                 .defaults_to(ScaleMajor::k)),
        of(op, after(a_lead, op.m, op.k), after(b_lead, op.n, op.k), scales(a_lead, op.m, op.k),
           scales(b_lead, ceil_div(op.n, kScaleBlock), op.k), after(a_lead, op.m, op.n)) {
    of.b.any_row_stride();
  }

  Shape scales(const Shape& lead, const Formula& rows, const Formula& k) const {
    const Formula along_k = equal(mode, ScaleMajor::k), blocks = ceil_div(k, kScaleBlock);
    return after(lead, choose(along_k, rows, blocks), choose(along_k, blocks, rows));
  }

  static bool is_gated(const Values& /*values*/) { return false; }
  Product product(const Call& call) const {
    const auto by_rows = [&](const Tensor& scale) {
      return stacked(call[mode] == ScaleMajor::k ? call[scale] : transposed(call[scale]));
    };
    return {.a = stacked(call[of.a]),
            .b = stacked(call[of.b]),
            .a_scale = by_rows(of.a_scale),
            .b_scale = by_rows(of.b_scale),
            .out = stacked(call[of.out])};
  }

  Field<ScaleMajor> mode;
  Operands of;
};

struct Dense final : DenseForm<BlockScaled> {
  Dense() : DenseForm("gemm.fp8", "Multiplies block-scaled e4m3 matrices: a (m, k) by b (n, k)") {
    cpp("(a, b, a_scale, b_scale, Options options{scale_major_mode, enable_pdl}, out)");
    python("(a, b, a_scale, b_scale, scale_major_mode)");
    examples({"m=300 n=392 k=1024",
              "m=700 n=392 k=656 scale_major_mode=MN out_dtype=f16 tile_m=256 tile_n=128 pairing=1 "
              "enable_pdl=true"});
  }
};

struct Grouped final : GroupedForm<BlockScaled> {
  Grouped()
      : GroupedForm("gemm.fp8_grouped",
                    "Multiplies each group of rows of a (m, k) by its matrix in b (groups, n, k)") {
    cpp("(a, b, a_scale, b_scale, Groups groups{m_indptr, group_ends, row_groups, group_alignment, "
        "expected_m}, Options "
        "options, out)");
    python("(a, b, a_scale, b_scale, m_indptr, scale_major_mode)");
    examples({"m=301 n=264 k=512 num_groups=3 tile_m=64",
              "m=900 n=136 k=256 num_groups=40 grouping=group_ends group_alignment=16 scale_major_mode=MN "
              "tile_m=32 tile_n=56",
              "m=4500 n=136 k=144 num_groups=7 grouping=row_groups out_dtype=f16 tile_m=256 tile_n=128 "
              "pairing=1"});
  }
};

struct Masked final : MaskedForm<BlockScaled> {
  Masked()
      : MaskedForm("gemm.fp8_masked", "Multiplies the rows in use of a (groups, m, k) by b (groups, n, k)") {
    cpp("(a, b, a_scale, b_scale, Mask mask{masked_m, expected_m}, Options options, out)");
    python("(a, b, a_scale, b_scale, masked_m, expected_m, scale_major_mode)");
    examples({"m=70 n=264 k=512 num_groups=5 expected_m=40 tile_m=32",
              "m=300 n=136 k=384 num_groups=35 expected_m=150 scale_major_mode=MN out_dtype=f16 tile_m=256 "
              "tile_n=128 pairing=1"});
  }
};

struct Bmm final : ProductOperation {
  static constexpr i64 kUsualBatch = 16;

  Size batch = count("batch_size", "Matrices in a and b").at_most(kMaxSize).usual(64);
  Operands of{*this, {batch, m, k}, {batch, k, n}, {}, {}, {batch, m, n}};

  Bmm()
      : ProductOperation(
            "gemm.bmm_fp8",
            "Multiplies e4m3 batches with one scale each: a (batch, m, k) by column-major b (batch, k, n)",
            DType::e4m3) {
    m.usual(4), n.usual(1024);
    of.b.strided({k * n, 1, k}).any_stride(0).any_stride(2);
    cpp("(a, b, a_scale, b_scale, BmmOptions options{enable_pdl}, out)");
    python("(a, b, a_scale, b_scale, out_dtype)");
    examples({"batch_size=5 m=19 n=200 k=400 tile_m=32"});
  }

  Kind kind_of(const Values& /*values*/) const override { return {Form::batched, kUsualBatch}; }

  /// Strides of 0 make the one scale stand for every block's.
  Product product_of(const Call& call) const override {
    const auto repeated = [&](const Tensor& scale, i64 rows) {
      return TensorView(call[scale].data, DType::f32, {call[batch], rows, ceil_div(call[k], kScaleBlock)},
                        {0, 0, 0});
    };
    return {.form = Form::batched,
            .a = call[of.a],
            .b = transposed(call[of.b]),
            .a_scale = repeated(of.a_scale, call[m]),
            .b_scale = repeated(of.b_scale, ceil_div(call[n], kScaleBlock)),
            .out = call[of.out],
            .usual_rows = call[m]};
  }
};

const Registered<Dense> kDense;
const Registered<Grouped> kGrouped;
const Registered<Masked> kMasked;
const Registered<Bmm> kBmm;

}  // namespace
}  // namespace cukiln::gemm
