// Results as CSV and JSON.
#pragma once

#include <cstdio>
#include <memory>

#include "tools/bench/row.hpp"

namespace cukiln::bench {

/// The whole JSON document.
std::string results_json(const Results& results);

/// Reads what a ResultFile or --json wrote. Throws io or invalid_file.
Results read_results(const std::string& path);
Results parse_results(const std::string& path, const std::string& text);

/// A file that is whole after every row, so that an interrupted run keeps what it finished.
class ResultFile {
 public:
  /// JSON if the name ends in .json, else CSV with a further column for each of `setting_names`. Throws io.
  ResultFile(std::string path, Settings environment, std::vector<std::string> setting_names);
  ResultFile(ResultFile&&) = default;

  /// Throws invalid_argument if the file holds something other than results.
  static void check_path(const std::string& path);

  void add(const Row& row);

 private:
  void write(const std::string& text);

  std::string path_;
  Settings environment_;
  std::vector<std::string> setting_names_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool is_json_;
  bool is_empty_ = true;
};

}  // namespace cukiln::bench
