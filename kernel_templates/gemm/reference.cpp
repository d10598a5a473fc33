// The products on the host: their results in f64, and their cost.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "gemm/product.hpp"

namespace cukiln::gemm {

namespace {

constexpr i64 kUnused = -1;

/// The group of each row of `out`, through all its matrices.
std::vector<i64> groups_of_rows(const Product& product) {
  const i64 rows = product.out.shape[1];
  std::vector<i64> groups(product.out.shape[0] * rows, kUnused);
  const host::Elements index(product.index);
  const auto row_at = [&](i64 at) { return std::clamp<i64>(index.raw<std::int32_t>(at), 0, rows); };
  const auto assign = [&](i64 group, i64 first, i64 end) {
    for (i64 row = first; row < end; ++row) groups[row] = group;
  };
  if (product.form == Form::row_groups) {
    for (i64 row = 0; row < rows; ++row) {
      const i64 group = index.raw<std::int32_t>(row);
      if (group >= 0 && group < product.b.shape[0]) groups[row] = group;
    }
    return groups;
  }
  for (i64 group = 0; group < product.b.shape[0]; ++group) {
    if (product.form == Form::indptr) {
      assign(group, row_at(group), row_at(group + 1));
    } else if (product.form == Form::ends) {
      assign(group, group == 0 ? 0 : round_up(row_at(group - 1), product.group_alignment), row_at(group));
    } else {
      assign(group, group * rows, group * rows + (product.form == Form::masked ? row_at(group) : rows));
    }
  }
  return groups;
}

std::vector<float> decoded_rows(const TensorView& operand, i64 matrix, i64 first, i64 rows) {
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values{};
    for (std::size_t code = 0; code < values.size(); ++code) {
      const auto byte = static_cast<std::uint8_t>(code);
      values[code] = static_cast<float>(host::decode(DType::e4m3, &byte));
    }
    return values;
  }();
  std::vector<float> values;
  if (!operand) return values;
  values.reserve(rows * operand.shape[2]);
  const host::Elements elements(operand);
  for (i64 row = first; row < first + rows; ++row) {
    const std::uint8_t* codes = &elements.raw<std::uint8_t>(matrix, row, 0);
    for (i64 at = 0; at < operand.shape[2]; ++at)
      values.push_back(operand.dtype == DType::e4m3 ? kValues[codes[at]] : elements.get(matrix, row, at));
  }
  return values;
}

/// The product of two e4m3 or bf16 values is exact in f32.
double inner_product(const std::vector<float>& left, const std::vector<float>& right, i64 column, i64 first,
                     i64 end) {
  return std::inner_product(left.begin() + first, left.begin() + std::min(end, std::ssize(left)),
                            right.begin() + column * std::ssize(left) + first, 0.0);
}

double scaled_sum(const Product& product, const RowRun& run, i64 row, i64 column,
                  const std::vector<float>& left, const std::vector<float>& right) {
  double sum = 0;
  for (i64 block = 0; block * kScaleBlock < std::ssize(left); ++block) {
    sum += inner_product(left, right, column, block * kScaleBlock, (block + 1) * kScaleBlock) *
           host::Elements(product.a_scale).raw<float>(run.matrix, row, block) *
           host::Elements(product.b_scale).raw<float>(run.group, column / kScaleBlock, block);
  }
  return sum;
}

}  // namespace

std::vector<RowRun> row_runs(const Product& product) {
  const std::vector<i64> groups = groups_of_rows(product);
  const i64 rows = product.out.shape[1];
  std::vector<RowRun> runs;
  for (i64 flat = 0; flat < std::ssize(groups); ++flat) {
    if (groups[flat] == kUnused) continue;
    if (flat == 0 || groups[flat] != groups[flat - 1])
      runs.push_back({groups[flat], flat / rows, flat % rows, 0});
    ++runs.back().rows;
  }
  return runs;
}

void ProductOperation::reference(const Call& call) const {
  const Product product = product_of(call);
  const host::Elements result(product.out);
  for (const RowRun& run : row_runs(product)) {
    const std::vector<float> right = decoded_rows(product.b, run.group, 0, call[n]);
    const std::vector<float> up = decoded_rows(product.up, run.group, 0, call[n]);
    for (i64 row = run.row; row < run.row + run.rows; ++row) {
      const std::vector<float> left = decoded_rows(product.a, run.matrix, row, 1);
      for (i64 column = 0; column < call[n]; ++column) {
        double sum = is_scaled() ? scaled_sum(product, run, row, column, left, right)
                                 : inner_product(left, right, column, 0, call[k]);
        if (product.up) sum *= inner_product(left, up, column, 0, call[k]) / (1 + std::exp(-sum));
        result.set(sum, run.matrix, row, column);
      }
    }
  }
}

void ProductOperation::erase_unspecified(const Call& call) const {
  const Product product = product_of(call);
  const std::vector<i64> groups = groups_of_rows(product);
  host::for_each_row(product.out, [&](char* row, i64 flat) {
    if (groups[flat] == kUnused) std::fill_n(row, call[n] * size_of(product.out.dtype), 0);
  });
}

Cost ProductOperation::cost(const Call& call) const {
  // As the usual benchmarks count: the rows in use and their groups' matrices, without scales.
  std::vector<i64> groups = groups_of_rows(product_of(call));
  std::erase(groups, kUnused);
  const auto rows = static_cast<double>(groups.size());
  std::ranges::sort(groups);
  const auto matrices = static_cast<double>(std::unique(groups.begin(), groups.end()) - groups.begin());
  const auto columns = static_cast<double>(call[n]);
  const auto length = static_cast<double>(call[k]);
  const double weights = columns * length * (kind_of(call).is_gated ? 2 : 1);
  return {.bytes = (rows * length + matrices * weights) * size_of(operand_dtype) + 2 * rows * columns,
          .flops = 2 * rows * weights};
}

}  // namespace cukiln::gemm
