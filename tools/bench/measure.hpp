#pragma once

#include "tools/bench/inputs.hpp"
#include "tools/bench/row.hpp"

namespace cukiln::bench {

/// A row that names a contender and has no outcome yet.
Row blank_row(const Case& of, const Contender& contender);

/// Checks and times a case on the current GPU: a row for each contender, in order. One that fails does not
/// stop the others. Throws if the case cannot run at all.
std::vector<Row> measure(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs);

}  // namespace cukiln::bench
