#include "gemm/fp8/product.hpp"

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
    op.needs(Capability::wgmma);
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
  BlockScaled(ProductOperation& op, const Shape& a_lead, const Shape& b_lead)
      : mode(op.option<ScaleMajor>("scale_major_mode",
                                   "Whether the scales' last axis runs along k or along the rows")
                 .spelled({"K", "MN"})
                 .defaults_to(ScaleMajor::k)),
        of(op, after(a_lead, op.m, op.k), after(b_lead, op.n, op.k), scales(a_lead, op.m, op.k),
           scales(b_lead, ceil_div(op.n, kScaleBlock), op.k), after(a_lead, op.m, op.n)) {
    of.b.any_row_stride();
  }

  static Shape after(Shape lead, const Formula& rows, const Formula& columns) {
    return lead.push_back(rows), lead.push_back(columns), lead;
  }
  Shape scales(const Shape& lead, const Formula& rows, const Formula& k) const {
    const Formula along_k = equal(mode, ScaleMajor::k), blocks = ceil_div(k, kScaleBlock);
    return after(lead, choose(along_k, rows, blocks), choose(along_k, blocks, rows));
  }

  Product product(const Call& call, Form form, const TensorView& index, i64 usual_rows,
                  i64 group_alignment = 1) const {
    const auto stack = [](const TensorView& view) {
      return view.rank == 3 ? view
                            : TensorView(view.data, view.dtype, {1, view.shape[0], view.shape[1]},
                                         {0, view.strides[0], view.strides[1]});
    };
    const auto by_rows = [&](const Tensor& scale) {
      return stack(call[mode] == ScaleMajor::k ? call[scale] : transposed(call[scale]));
    };
    return {form,
            stack(call[of.a]),
            stack(call[of.b]),
            by_rows(of.a_scale),
            by_rows(of.b_scale),
            stack(call[of.out]),
            index,
            group_alignment,
            usual_rows};
  }

  Field<ScaleMajor> mode;
  Operands of;
};

struct Dense final : ProductOperation {
  BlockScaled operands{*this, {}, {}};

  Dense() : ProductOperation("gemm.fp8", "Multiplies block-scaled e4m3 matrices: a (m, k) by b (n, k)") {
    m.usual(4096);
    cpp("(a, b, a_scale, b_scale, Options options{scale_major_mode, enable_pdl}, out)");
    python("(a, b, a_scale, b_scale, scale_major_mode)");
    examples({"m=300 n=392 k=1024",
              "m=700 n=392 k=656 scale_major_mode=MN out_dtype=f16 tile_m=256 tile_n=128 pairing=1 "
              "enable_pdl=true"});
  }

  std::pair<Form, i64> form_of(const Values& /*values*/) const override { return {Form::batched, 1}; }
  Product product_of(const Call& call) const override {
    return operands.product(call, Form::batched, {}, call[m]);
  }
};

enum class Grouping { m_indptr, group_ends, row_groups };

struct Grouped final : ProductOperation {
  Size num_groups = size("num_groups", "Matrices in b").at_most(kMaxSize).usual(4);
  Field<Grouping> grouping =
      inferred<Grouping>("grouping", "The tensor that gives the groups").defaults_to(Grouping::m_indptr);
  Size group_alignment = integer("group_alignment", "With group_ends, groups start at multiples of this")
                             .between(1, kMaxSize)
                             .defaults_to(1)
                             .per_call();
  BlockScaled operands{*this, {}, {num_groups}};
  Tensor m_indptr =
      input("m_indptr", "Where each group starts, and where the last ends", DType::i32, {num_groups + 1})
          .when(equal(grouping, Grouping::m_indptr));
  Tensor group_ends = input("group_ends", "Where each group ends", DType::i32, {num_groups})
                          .when(equal(grouping, Grouping::group_ends));
  Tensor row_groups =
      input("row_groups", "Each row's group or -1; groups start at multiples of 128", DType::i32, {m})
          .when(equal(grouping, Grouping::row_groups));

  Grouped()
      : ProductOperation("gemm.fp8_grouped",
                         "Multiplies each group of rows of a (m, k) by its matrix in b (groups, n, k)") {
    couple_rows();
    m.usual(8192);
    cpp("(a, b, a_scale, b_scale, Groups groups{m_indptr, group_ends, row_groups, group_alignment}, Options "
        "options, out)");
    python("(a, b, a_scale, b_scale, m_indptr, scale_major_mode)");
    examples({"m=301 n=264 k=512 num_groups=3 tile_m=64",
              "m=900 n=136 k=256 num_groups=40 grouping=group_ends group_alignment=16 scale_major_mode=MN "
              "tile_m=32 tile_n=56",
              "m=4500 n=136 k=144 num_groups=7 grouping=row_groups out_dtype=f16 tile_m=256 tile_n=128 "
              "pairing=1"});
  }

  void infer(Call& call) const override {
    const int given = int{call.has(m_indptr)} + int{call.has(group_ends)} + int{call.has(row_groups)};
    require(given == 1, given, " of m_indptr, group_ends and row_groups are given; expected exactly one");
    require(call[group_alignment] == 1 || call.has(group_ends), "group_alignment needs group_ends");
    call.set(grouping, Grouping::m_indptr);
    if (call.has(group_ends)) call.set(grouping, Grouping::group_ends);
    if (call.has(row_groups)) call.set(grouping, Grouping::row_groups);
  }

  /// Equal groups for `m_indptr`, as in FlashInfer's benchmark; otherwise unequal ones, with padding.
  void generate(const Call& call, host::Random& random) const override {
    ProductOperation::generate(call, random);
    const Grouping given = call[grouping];
    const host::Elements index(call[index_of(given)]);
    const i64 rows = call[m];
    const i64 groups = call[num_groups];
    if (given == Grouping::m_indptr) {
      for (i64 group = 0; group <= groups; ++group)
        index.raw<int>(group) = static_cast<int>(rows * group / groups);
      return;
    }
    const bool by_row = given == Grouping::row_groups;
    if (by_row) host::Random::fill(call[row_groups], [] { return -1; });
    i64 end = 0;
    for (int group = 0; group < groups; ++group) {
      const i64 start = std::min(round_up(end, by_row ? 128 : call[group_alignment]), rows);
      const double share = static_cast<double>(rows - start) / static_cast<double>(groups - group);
      end = std::min(start + static_cast<i64>(share * random.uniform(0.7, 1.3)), rows);
      if (!by_row) index.raw<int>(group) = static_cast<int>(end);
      for (i64 row = start; by_row && row < end; ++row) index.raw<int>(row) = group;
    }
  }

  const Tensor& index_of(Grouping given) const {
    if (given == Grouping::m_indptr) return m_indptr;
    return given == Grouping::group_ends ? group_ends : row_groups;
  }

  std::pair<Form, i64> form_of(const Values& values) const override {
    constexpr Form kForms[] = {Form::indptr, Form::ends, Form::row_groups};
    return {kForms[static_cast<int>(values[grouping])], values[num_groups]};
  }
  Product product_of(const Call& call) const override {
    return operands.product(call, form_of(call).first, call[index_of(call[grouping])],
                            ceil_div(call[m], call[num_groups]), call[group_alignment]);
  }
};

struct Masked final : ProductOperation {
  Size num_groups = size("num_groups", "Matrices in a and b").at_most(kMaxSize).usual(6);
  Size expected_m =
      integer("expected_m", "The usual value in masked_m, which chooses the tile size").optional().per_call();
  BlockScaled operands{*this, {num_groups}, {num_groups}};
  Tensor masked_m = input("masked_m", "How many rows of each group are in use", DType::i32, {num_groups});

  Masked()
      : ProductOperation("gemm.fp8_masked",
                         "Multiplies the rows in use of a (groups, m, k) by b (groups, n, k)") {
    couple_rows();
    m.usual(256);
    cpp("(a, b, a_scale, b_scale, Mask mask{masked_m, expected_m}, Options options, out)");
    python("(a, b, a_scale, b_scale, masked_m, expected_m, scale_major_mode)");
    examples({"m=70 n=264 k=512 num_groups=5 expected_m=40 tile_m=32",
              "m=300 n=136 k=384 num_groups=35 expected_m=150 scale_major_mode=MN out_dtype=f16 tile_m=256 "
              "tile_n=128 pairing=1"});
  }

  void generate(const Call& call, host::Random& random) const override {
    ProductOperation::generate(call, random);
    const auto usual = static_cast<double>(usual_rows(call));
    host::Random::fill(call[masked_m], [&] {
      return std::min(std::floor(usual * random.uniform(0.7, 1.3)), static_cast<double>(call[m]));
    });
  }

  i64 usual_rows(const Call& call) const {
    return std::min(call.values.get_or(expected_m, call[m]), call[m]);
  }
  std::pair<Form, i64> form_of(const Values& values) const override {
    return {Form::masked, values[num_groups]};
  }
  Product product_of(const Call& call) const override {
    return operands.product(call, Form::masked, call[masked_m], usual_rows(call));
  }
};

struct Bmm final : ProductOperation {
  static constexpr i64 kUsualBatch = 16;

  Size batch = count("batch_size", "Matrices in a and b").at_most(kMaxSize).usual(64);
  Operands of{*this, {batch, m, k}, {batch, k, n}, {}, {}, {batch, m, n}};

  Bmm()
      : ProductOperation(
            "gemm.bmm_fp8",
            "Multiplies e4m3 batches with one scale each: a (batch, m, k) by column-major b (batch, k, n)") {
    m.usual(4), n.usual(1024);
    of.b.strided({k * n, 1, k}).any_stride(0).any_stride(2);
    cpp("(a, b, a_scale, b_scale, BmmOptions options{enable_pdl}, out)");
    python("(a, b, a_scale, b_scale, out_dtype)");
    examples({"batch_size=5 m=19 n=200 k=400 tile_m=32"});
  }

  std::pair<Form, i64> form_of(const Values& /*values*/) const override {
    return {Form::batched, kUsualBatch};
  }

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
