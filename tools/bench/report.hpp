#pragma once

#include "tools/bench/row.hpp"

namespace cukiln::bench {

struct NamedResults {
  std::string name;
  Results results;
};

/// One page that needs no script and no other file. The back ends of several runs are told apart by the runs'
/// names.
std::string html_report(const std::string& title, const std::vector<NamedResults>& runs);

}  // namespace cukiln::bench
