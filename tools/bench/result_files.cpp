#include "tools/bench/result_files.hpp"

#include <charconv>
#include <cmath>
#include <cstring>
#include <cukiln/operation.hpp>

#include "support/files.hpp"
#include "support/json_document.hpp"
#include "tools/bench/csv.hpp"
#include "tools/bench/flags.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::bench {
namespace {

namespace json = llvm::json;
using cli::json_text;
using detail::concat;

constexpr std::int64_t kResultsVersion = 1;
constexpr std::string_view kJsonEnd = "\n]}\n";
constexpr const char* kEnvironmentNames[] = {"gpu",   "arch",   "driver", "cuda_driver",
                                             "nvrtc", "cukiln", "date"};

using Columns = std::vector<std::pair<const char*, json::Value>>;

/// What both formats hold, in order. The first seven are FlashInfer's, and their times are in milliseconds.
Columns columns_of(const Row& row) {
  const auto measured = [&row](double value) { return row.is_timed() ? json::Value(value) : nullptr; };
  const auto with_copy = [&](double value) { return row.copy_us > 0 ? measured(value) : nullptr; };
  const Timing& timing = row.timing;
  return {{"routine", json_text(row.routine)},
          {"median_time", measured(timing.median_us / 1e3)},
          {"std_time", measured(timing.deviation_us / 1e3)},
          {"tflops", measured(row.tflops())},
          {"tb_per_sec", measured(row.tb_per_second())},
          {"backend", json_text(row.backend)},
          {"resolved_backend", json_text(row.resolved_backend)},
          {"status", row.status},
          {"check", row.check},
          {"message", json_text(row.message)},
          {"median_us", measured(timing.median_us)},
          {"mean_us", measured(timing.mean_us)},
          {"deviation_us", measured(timing.deviation_us)},
          {"min_us", measured(timing.min_us)},
          {"lower_quartile_us", measured(timing.lower_quartile_us)},
          {"upper_quartile_us", measured(timing.upper_quartile_us)},
          {"max_us", measured(timing.max_us)},
          {"sample_count", row.sample_count},
          {"bytes", measured(row.bytes)},
          {"flops", measured(row.flops)},
          {"copy_us", with_copy(row.copy_us)},
          {"share_of_copy", with_copy(row.share_of_copy())},
          {"method", row.method},
          {"replayed_graph", row.replayed_graph},
          {"l2", row.l2},
          {"sm_clock_mhz", measured(std::round(timing.sm_clock_mhz))},
          {"throttled_samples", timing.throttled_samples},
          {"dropped_records", static_cast<std::int64_t>(timing.dropped_records)},
          {"random_seed", row.seed},
          {"case_tag", json_text(row.tag)},
          {"repro_command", json_text(row.command)}};
}

/// A string without its quotes, null as nothing, and a number in the fewest digits that keep its value.
std::string plain_text(const json::Value& value) {
  if (const auto text = value.getAsString()) return text->str();
  if (const auto flag = value.getAsBoolean()) return *flag ? "true" : "false";
  if (const auto integer = value.getAsInteger()) return std::to_string(*integer);
  const auto number = value.getAsNumber();
  char digits[32];
  return number ? std::string(digits, std::to_chars(digits, digits + sizeof digits, *number).ptr) : "";
}

std::string json_of(const json::Value& value) {
  if (value.kind() == json::Value::Number) return plain_text(value);
  std::string text;
  llvm::raw_string_ostream(text) << value;
  return text;
}

template <class Items, class Write>
std::string joined(const Items& items, Write write) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : ", ").append(write(item));
  return text;
}

std::string json_of(const Settings& settings) {
  const auto member = [](const auto& setting) {
    return json_of(json_text(setting.first)) + ": " + json_of(json_text(setting.second));
  };
  return "{" + joined(settings, member) + "}";
}

std::string json_start(const Settings& environment) {
  return concat(R"({"format": "cukiln-bench", "version": )", kResultsVersion, R"(, "environment": )",
                json_of(environment), R"(, "results": [)");
}

std::string json_item(const Row& row, bool is_first) {
  const auto column = [](const auto& named) {
    return concat('"', named.first, "\": ", json_of(named.second));
  };
  const auto part = [](const Timing::Part& one) {
    return concat(R"({"name": )", json_of(json_text(one.name)), R"(, "median_us": )",
                  plain_text(one.median_us), "}");
  };
  return concat(is_first ? "\n{" : ",\n{", joined(columns_of(row), column), R"(, "settings": )",
                json_of(row.settings), R"(, "warnings": )", json_of(cli::json_texts(row.timing.warnings)),
                R"(, "parts": [)", joined(row.timing.parts, part), R"(], "samples_us": [)",
                joined(row.timing.samples_us, plain_text), "]}");
}

std::string value_in(Settings settings, std::string_view name) {
  return take_setting(settings, name).value_or("");
}

/// From one object of "results", or one line of CSV by its headings.
Row read_row(const json::Object& object, const std::string& place) {
  const auto text = [&](const char* name) { return object.get(name) ? plain_text(*object.get(name)) : ""; };
  const auto number = [&](const char* name) {
    double value = 0;
    if (!text(name).empty() && (!llvm::to_float(text(name), value) || !(value >= 0 && value < 9e18))) {
      detail::fail(ErrorCode::invalid_file, place, ": ", name, " is '", text(name),
                   "'; expected a number from 0 up");
    }
    return value;
  };
  for (const char* name : {"routine", "backend", "status", "median_us"}) {
    if (object.get(name) == nullptr) {
      detail::fail(ErrorCode::invalid_file, place, " has no ", name, "; expected results of `cukiln bench`");
    }
  }
  Row row{.routine = text("routine"),
          .backend = text("backend"),
          .resolved_backend = text("resolved_backend"),
          .tag = text("case_tag"),
          .status = text("status"),
          .message = text("message"),
          .check = text("check"),
          .command = text("repro_command"),
          .method = text("method"),
          .l2 = text("l2"),
          .replayed_graph = llvm::StringRef(text("replayed_graph")).equals_insensitive("true"),
          .sample_count = static_cast<std::int64_t>(number("sample_count")),
          .bytes = number("bytes"),
          .flops = number("flops"),
          .copy_us = number("copy_us")};
  static_cast<Statistics&>(row.timing) = {
      number("median_us"),         number("mean_us"),           number("deviation_us"), number("min_us"),
      number("lower_quartile_us"), number("upper_quartile_us"), number("max_us")};
  row.settings = kit::split_settings(text("settings"));
  if (const json::Object* settings = object.getObject("settings")) {
    for (const auto& [name, value] : *settings) row.settings.emplace_back(name.str(), plain_text(value));
  }
  // A JSON object has no order, and the two formats must name a case alike.
  std::ranges::sort(row.settings);
  return row;
}

Settings read_environment(const json::Object& object) {
  Settings environment;
  for (const char* name : kEnvironmentNames) {
    if (const json::Value* value = object.get(name)) environment.emplace_back(name, plain_text(*value));
  }
  return environment;
}

Results read_json_results(const std::string& path, const std::string& text) {
  const JsonDocument checked(path, text);
  const json::Value document = llvm::cantFail(json::parse(text));
  const json::Object* root = document.getAsObject();
  if (root == nullptr || root->getString("format") != llvm::StringRef("cukiln-bench") ||
      root->getArray("results") == nullptr) {
    detail::fail(ErrorCode::invalid_file, path, " does not hold results of `cukiln bench`");
  }
  if (root->getInteger("version") != kResultsVersion) {
    detail::fail(ErrorCode::invalid_file, path, " is of another release; this one reads version ",
                 kResultsVersion);
  }
  Results results;
  if (const json::Object* environment = root->getObject("environment"))
    results.environment = read_environment(*environment);
  const json::Object nothing;
  for (const json::Value& item : *root->getArray("results")) {
    results.rows.push_back(read_row(item.getAsObject() ? *item.getAsObject() : nothing,
                                    concat(path, ": results[", results.rows.size(), "]")));
  }
  return results;
}

Results read_csv_results(const std::string& path, const std::string& text) {
  // Spreadsheets save with semicolons or tabs too. No heading holds any of the three.
  const std::size_t first_separator = text.find_first_of(",;\t");
  const char separator = first_separator == std::string::npos ? ',' : text[first_separator];
  std::vector<std::vector<std::string>> lines = parse_csv(path, text, separator);
  if (lines.empty() || !llvm::is_contained(lines.front(), "median_us")) {
    detail::fail(ErrorCode::invalid_file, path, " does not hold results of `cukiln bench`");
  }
  Results results;
  for (std::size_t index = 1; index < lines.size(); ++index) {
    const std::string place = concat(path, ": row ", index);
    if (lines[index].size() != lines.front().size()) {
      detail::fail(ErrorCode::invalid_file, place, " has ", lines[index].size(), " cells; expected ",
                   lines.front().size());
    }
    json::Object object;
    for (const auto& [heading, cell] : llvm::zip(lines.front(), lines[index])) {
      // Semicolons are what a spreadsheet uses where the comma is the decimal point.
      if (separator == ';' && cell.find_first_not_of("0123456789,Ee+-") == std::string::npos)
        std::ranges::replace(cell, ',', '.');
      object.try_emplace(plain_text(json_text(heading)), json_text(cell));
    }
    results.rows.push_back(read_row(object, place));
    results.environment = read_environment(object);
  }
  return results;
}

}  // namespace

std::string results_json(const Results& results) {
  std::string text = json_start(results.environment);
  for (const Row& row : results.rows) text += json_item(row, &row == results.rows.data());
  return text.append(kJsonEnd);
}

Results read_results(const std::string& path) { return parse_results(path, read_text_file(path, "results")); }

Results parse_results(const std::string& path, const std::string& text) {
  return llvm::StringRef(text).ltrim().consume_front("{") ? read_json_results(path, text)
                                                          : read_csv_results(path, text);
}

void ResultFile::check_path(const std::string& path) {
  const auto starts_like_results = [](std::string_view start) {
    return start.substr(0, start.find('\n')).find("median_us") != std::string_view::npos ||
           start.find("\"cukiln-bench\"") != std::string_view::npos;
  };
  const cache::OutputFile checked(path, {"results", starts_like_results});
}

ResultFile::ResultFile(std::string path, Settings environment, std::vector<std::string> setting_names)
    : path_(std::move(path)),
      environment_(std::move(environment)),
      setting_names_(std::move(setting_names)),
      file_(nullptr, std::fclose),
      is_json_(llvm::StringRef(path_).lower().ends_with(".json")) {
  check_path(path_);
  file_.reset(std::fopen(path_.c_str(), "we"));
  std::vector<std::string> headings;
  for (const auto& [name, value] : columns_of({})) headings.emplace_back(name);
  headings.insert(headings.end(), std::begin(kEnvironmentNames), std::end(kEnvironmentNames));
  headings.insert(headings.end(), {"warnings", "settings"});
  std::erase_if(setting_names_, [&](const std::string& name) { return llvm::is_contained(headings, name); });
  headings.insert(headings.end(), setting_names_.begin(), setting_names_.end());
  write(is_json_ ? json_start(environment_).append(kJsonEnd) : csv_line(headings));
}

void ResultFile::add(const Row& row) {
  if (is_json_) {
    if (std::fseek(file_.get(), -std::ssize(kJsonEnd), SEEK_END) != 0) {
      detail::fail(ErrorCode::io, "cannot write ", path_, ": JSON needs a regular file; --json prints it");
    }
    return write(json_item(row, std::exchange(is_empty_, false)).append(kJsonEnd));
  }
  std::vector<std::string> cells;
  for (const auto& [name, value] : columns_of(row)) cells.push_back(plain_text(value));
  for (const char* name : kEnvironmentNames) cells.push_back(value_in(environment_, name));
  cells.push_back(llvm::join(row.timing.warnings, "; "));
  cells.push_back(settings_text(row.settings));
  for (const std::string& name : setting_names_) cells.push_back(value_in(row.settings, name));
  write(csv_line(cells));
}

void ResultFile::write(const std::string& text) {
  if (!file_ || std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
      std::fflush(file_.get()) != 0) {
    detail::fail(ErrorCode::io, "cannot write ", path_, ": ", std::strerror(errno));
  }
}

}  // namespace cukiln::bench
