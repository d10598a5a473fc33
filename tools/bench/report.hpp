#pragma once

#include "tools/bench/row.hpp"

namespace cukiln::bench {

constexpr std::string_view report_start = R"(<!doctype html><html lang="en"><meta charset="utf-8">)";

struct NamedResults {
  std::string name;
  Results results;
};

/// One page that needs no script and no other file. The back ends of several runs are told apart by the runs'
/// names.
std::string html_report(const std::string& title, const std::vector<NamedResults>& runs);

}  // namespace cukiln::bench
