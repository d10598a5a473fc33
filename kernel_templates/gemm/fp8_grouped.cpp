#include <algorithm>

#include "gemm/product.hpp"

namespace cukiln::gemm {
namespace {

using namespace detail;

enum class Grouping { m_indptr, group_ends, row_groups };

class Grouped final : public BlockScaledOperation {
 public:
  Grouped()
      : BlockScaledOperation("gemm.fp8_grouped",
                             "Multiplies each group of rows of a (m, k) by its matrix in b (groups, n, k)") {
    couple_rows();
    m.usual(8192);
  }

  TensorField m_indptr = input("m_indptr", "Where each group starts, and where the last ends").optional();
  TensorField group_ends = input("group_ends", "Where each group ends").optional();
  TensorField row_groups =
      input("row_groups", "Each row's group or -1; groups start at multiples of 128").optional();

  Field<std::int64_t> num_groups = size("num_groups", "Matrices in b").at_most(kMaxSize).usual(4);
  Field<Grouping> grouping = inferred<Grouping>("grouping", "The tensor that gives the groups",
                                                {"m_indptr", "group_ends", "row_groups"})
                                 .defaults_to(Grouping::m_indptr);
  Field<std::int64_t> group_alignment =
      option<std::int64_t>("group_alignment", "With group_ends, groups start at multiples of this")
          .at_least(1)
          .at_most(kMaxSize)
          .defaults_to(1)
          .per_call();

  void infer(Call& call) const override {
    call.set(m, call.ranked(a, 2).shape[0]);
    call.set(k, call[a].shape[1]);
    call.set(num_groups, call.ranked(b, 3).shape[0]);
    call.set(n, call[b].shape[1]);
    const int given = int{call.has(m_indptr)} + int{call.has(group_ends)} + int{call.has(row_groups)};
    require(given == 1, given, " of m_indptr, group_ends and row_groups are given; expected exactly one");
    require(call[group_alignment] == 1 || call.has(group_ends), "group_alignment needs group_ends");
    call.set(grouping, Grouping::m_indptr);
    if (call.has(group_ends)) call.set(grouping, Grouping::group_ends);
    if (call.has(row_groups)) call.set(grouping, Grouping::row_groups);
  }

  void layout(Layouts& layouts) const override {
    layout_matrices(layouts, std::nullopt, layouts[num_groups]);
    const Grouping given = layouts[grouping];
    const Extent length = given == Grouping::row_groups
                              ? layouts.extent(m)
                              : layouts[num_groups] + (given == Grouping::m_indptr ? 1 : 0);
    layouts.set(index_of(given), DType::i32, {length});
  }

  void prepare(Plan& plan) const override { add_tilings(plan, form_of(plan[grouping]), plan[num_groups]); }

  /// Equal groups for `m_indptr`, as in FlashInfer's benchmark; otherwise unequal ones, with padding.
  void generate(const Call& call, host::Random& random) const override {
    ProductOperation::generate(call, random);
    const Grouping given = call[grouping];
    const host::Elements index(call[index_of(given)]);
    const std::int64_t rows = call[m];
    const std::int64_t groups = call[num_groups];
    if (given == Grouping::m_indptr) {
      for (std::int64_t group = 0; group <= groups; ++group)
        index.raw<int>(group) = static_cast<int>(rows * group / groups);
      return;
    }
    const bool by_row = given == Grouping::row_groups;
    if (by_row) host::Random::fill(call[row_groups], [] { return -1; });
    std::int64_t end = 0;
    for (int group = 0; group < groups; ++group) {
      const std::int64_t start = std::min(round_up(end, by_row ? 128 : call[group_alignment]), rows);
      const double share = static_cast<double>(rows - start) / static_cast<double>(groups - group);
      end = std::min(start + static_cast<std::int64_t>(share * random.uniform(0.7, 1.3)), rows);
      if (!by_row) index.raw<int>(group) = static_cast<int>(end);
      for (std::int64_t row = start; by_row && row < end; ++row) index.raw<int>(row) = group;
    }
  }

  std::vector<std::string> examples() const override {
    return {
        "m=301 n=264 k=512 num_groups=3 tile_m=64",
        "m=900 n=136 k=256 num_groups=40 grouping=group_ends group_alignment=16 scale_major_mode=MN "
        "tile_m=32 tile_n=56",
        "m=4500 n=136 k=144 num_groups=7 grouping=row_groups out_dtype=f16 tile_m=256 tile_n=128 pairing=1",
    };
  }

 private:
  const TensorField& index_of(Grouping given) const {
    if (given == Grouping::m_indptr) return m_indptr;
    return given == Grouping::group_ends ? group_ends : row_groups;
  }

  static Form form_of(Grouping given) {
    constexpr Form kForms[] = {Form::indptr, Form::ends, Form::row_groups};
    return kForms[static_cast<int>(given)];
  }

  Product product_of(const Call& call) const override {
    Product product = matrices_of(call, form_of(call[grouping]));
    product.index = call[index_of(call[grouping])];
    product.group_alignment = call[group_alignment];
    product.usual_rows = ceil_div(call[m], call[num_groups]);
    return product;
  }
};

const Registration kGrouped = registration<Grouped>();

}  // namespace

void fp8_grouped(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                 const TensorView& a_scale, const TensorView& b_scale, const Groups& groups,
                 const Options& options, const TensorView& out) {
  const auto& op = described<Grouped>();
  Call call = op.call_with(a, b, a_scale, b_scale, out, options.enable_pdl);
  call.set(op.scale_major_mode, options.scale_major_mode);
  call.set(op.m_indptr, groups.m_indptr);
  call.set(op.group_ends, groups.group_ends);
  call.set(op.row_groups, groups.row_groups);
  call.set(op.group_alignment, groups.group_alignment);
  run(runtime, stream, call);
}

}  // namespace cukiln::gemm
