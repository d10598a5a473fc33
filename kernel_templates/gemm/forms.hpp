// The dense, grouped and masked forms, for either kind of operands.
//
// `Operands` declares the tensors, given the axes that lead a and out and those that lead b. It has a
// `kDType`, and gives a call's `product(call)` and whether values make it `is_gated`.
#pragma once

#include "gemm/product.hpp"

namespace cukiln::gemm {

inline Shape after(Shape lead, const Formula& rows, const Formula& columns) {
  return lead.push_back(rows), lead.push_back(columns), lead;
}

template <class Operands>
struct DenseForm : ProductOperation {
  Operands operands{*this, {}, {}};

  DenseForm(const char* name, const char* summary) : ProductOperation(name, summary, Operands::kDType) {
    m.usual(4096);
  }

  Kind kind_of(const Values& values) const override { return {Form::batched, 1, operands.is_gated(values)}; }
  Product product_of(const Call& call) const override {
    Product product = operands.product(call);
    product.form = Form::batched, product.usual_rows = call[m];
    return product;
  }
};

enum class Grouping { m_indptr, group_ends, row_groups };

template <class Operands>
struct GroupedForm : ProductOperation {
  Size num_groups = size("num_groups", "Matrices in b").at_most(kMaxSize).usual(4);
  Field<Grouping> grouping =
      inferred<Grouping>("grouping", "The tensor that gives the groups").defaults_to(Grouping::m_indptr);
  Size group_alignment = integer("group_alignment", "With group_ends, groups start at multiples of this")
                             .between(1, kMaxSize)
                             .defaults_to(1)
                             .per_call();
  Size expected_m =
      integer("expected_m", "A group's usual rows, which choose the tile size").optional().per_call();
  Operands operands{*this, {}, {num_groups}};
  Tensor m_indptr =
      input("m_indptr", "Where each group starts, and where the last ends", DType::i32, {num_groups + 1})
          .when(equal(grouping, Grouping::m_indptr));
  Tensor group_ends = input("group_ends", "Where each group ends", DType::i32, {num_groups})
                          .when(equal(grouping, Grouping::group_ends));
  Tensor row_groups =
      input("row_groups", "Each row's group or -1; groups start at multiples of 128", DType::i32, {m})
          .when(equal(grouping, Grouping::row_groups));

  GroupedForm(const char* name, const char* summary) : ProductOperation(name, summary, Operands::kDType) {
    couple_rows();
    m.usual(8192);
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

  Kind kind_of(const Values& values) const override {
    constexpr Form kForms[] = {Form::indptr, Form::ends, Form::row_groups};
    return {kForms[static_cast<int>(values[grouping])], values[num_groups], operands.is_gated(values)};
  }
  Product product_of(const Call& call) const override {
    Product product = operands.product(call);
    product.form = kind_of(call).form;
    product.index = call[index_of(call[grouping])];
    product.group_alignment = call[group_alignment];
    product.usual_rows =
        std::min(call.values.get_or(expected_m, ceil_div(call[m], call[num_groups])), call[m]);
    return product;
  }
};

template <class Operands>
struct MaskedForm : ProductOperation {
  Size num_groups = size("num_groups", "Matrices in a and b").at_most(kMaxSize).usual(6);
  Size expected_m =
      integer("expected_m", "The usual value in masked_m, which chooses the tile size").optional().per_call();
  Operands operands{*this, {num_groups}, {num_groups}};
  Tensor masked_m = input("masked_m", "How many rows of each group are in use", DType::i32, {num_groups});

  MaskedForm(const char* name, const char* summary) : ProductOperation(name, summary, Operands::kDType) {
    couple_rows();
    m.usual(256);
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
  Kind kind_of(const Values& values) const override {
    return {Form::masked, values[num_groups], operands.is_gated(values)};
  }
  Product product_of(const Call& call) const override {
    Product product = operands.product(call);
    product.form = Form::masked, product.index = call[masked_m], product.usual_rows = usual_rows(call);
    return product;
  }
};

}  // namespace cukiln::gemm
