#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdio>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/scratch.hpp"
#include "tools/bench/cases.hpp"
#include "tools/bench/row.hpp"

namespace cukiln::bench {

using test::fails_with;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

inline std::vector<Case> cases_of(std::string_view line) { return expand(Flags(split_words(line))); }

/// A timed row whose middle half lies within `spread` of its median.
inline Row timed_row(double median_us, double spread_us = 0.1, const std::string& size = "128") {
  Row row{.routine = "toy.scale",
          .settings = {{"rows", size}},
          .backend = "cukiln",
          .method = "cupti",
          .l2 = "written",
          .sample_count = 3,
          .bytes = 2e8,
          .flops = 1e9,
          .copy_us = 0.9 * median_us};
  row.timing.samples_us = {median_us - 2 * spread_us, median_us, median_us + 2 * spread_us};
  static_cast<Statistics&>(row.timing) = summarize(row.timing.samples_us);
  return row;
}

struct ToolRun {
  int status;
  std::string out;
  std::string err;
};

/// Runs a line of shell in a folder, with the built `cukiln` on its path.
inline ToolRun run_in(const test::ScratchDir& folder, const std::string& line) {
  const std::filesystem::path tools =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../bin";
  folder.write("run.sh", detail::concat("cd ", shell_quoted(folder.path()), "\nPATH=", shell_quoted(tools),
                                        ":$PATH\nexec >.out 2>.err\n", line));
  // NOLINTNEXTLINE(cert-env33-c)
  const int status = std::system(("bash " + shell_quoted(folder / "run.sh")).c_str());
  return {WEXITSTATUS(status), test::read_file(folder / ".out"), test::read_file(folder / ".err")};
}

}  // namespace cukiln::bench
