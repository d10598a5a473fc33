// What every shipped description starts from.
#pragma once

#include <cmath>
#include <cukiln/operation.hpp>

#include "common/arguments.cuh"

namespace cukiln {

using namespace kit;

inline constexpr i64 kWarp = 32;

/// "name<first,second>", for a template argument that is a class template itself.
template <class First, class... Rest>
std::string device_type(const char* name, const First& first, const Rest&... rest) {
  return concat(name, "<", TemplateArg(first).text(), ("," + TemplateArg(rest).text())..., ">");
}

/// One stage of a `RowRing`.
constexpr std::int64_t ring_stage_bytes(std::int64_t pieces, std::int64_t threads) {
  return (16 * pieces + 4) * threads;
}

/// For a kernel around `sum_columns`.
inline LaunchConfig column_sum_launch(i64 columns) {
  return {.grid = ceil_div(columns, kWarp), .block = kColumnSumThreads, .pdl = true};
}

}  // namespace cukiln
