#include "runtime/options.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>
#include <unistd.h>

#include <atomic>
#include <cukiln/detail/text.hpp>
#include "runtime/by_name.hpp"

#include "cache/cache.hpp"
#include "runtime/job_count.hpp"
#include "support/files.hpp"
#include "support/json_document.hpp"
#include "support/text.hpp"

namespace cukiln {
namespace {

using std::chrono::milliseconds;

constexpr int max_jobs = 4096;
/// A year stands for "no limit" and keeps deadlines from overflowing.
constexpr milliseconds longest_wait = std::chrono::hours(24 * 365);

[[noreturn]] void bad_value(const char* variable, const std::string& text, const std::string& expected) {
  // Settings that were run together may hold a secret.
  const std::size_t harmless = text.find_first_of("=:");
  detail::fail(ErrorCode::invalid_argument, variable, " is '", text.substr(0, harmless),
               harmless == std::string::npos ? "" : "…", "'; expected ", expected);
}

template <class Value>
auto one_of(std::vector<std::pair<llvm::StringRef, Value>> choices) {
  return [choices = std::move(choices)](const std::string& text, const char* variable) {
    for (const auto& [name, value] : choices) {
      if (name.equals_insensitive(text)) return value;
    }
    bad_value(variable, text, "one of " + llvm::join(llvm::make_first_range(choices), ", "));
  };
}

milliseconds parse_seconds(const std::string& text, const char* variable) {
  double seconds = 0;
  if (llvm::StringRef(text).getAsDouble(seconds) || !(seconds >= 0)) {
    bad_value(variable, text, "a number of seconds, such as 60 or 0.5");
  }
  return std::chrono::ceil<milliseconds>(
      std::min<std::chrono::duration<double>>(std::chrono::duration<double>(seconds), longest_wait));
}

int parse_jobs(const std::string& text, const char* variable) {
  int jobs = 0;
  if (!llvm::to_integer(text, jobs, 10)) bad_value(variable, text, "a whole number");
  return jobs;
}

/// Calls `visit(option, variable, parse)` for each option.
template <class Visit>
void for_each_option(RuntimeOptions& options, const Visit& visit) {
  const auto as_is = [](const std::string& text, const char*) { return text; };
  visit(options.cache_dir, "CUKILN_CACHE_DIR", as_is);
  visit(options.cache_max_bytes, "CUKILN_CACHE_MAX_SIZE", [](const std::string& text, const char* variable) {
    if (text.find_first_of("=:") != std::string::npos) bad_value(variable, text, "a size, such as 2G");
    return parse_size(text, variable);
  });
  visit(options.bundles, "CUKILN_BUNDLES",
        [](const std::string& text, const char*) { return split_list(text); });
  visit(options.on_miss, "CUKILN_ON_MISS",
        one_of<OnMiss>({{"compile", OnMiss::compile}, {"warn", OnMiss::warn}, {"fail", OnMiss::fail}}));
  visit(options.on_fault, "CUKILN_ON_FAULT",
        one_of<OnFault>({{"fail", OnFault::fail}, {"log", OnFault::log}}));
  visit(options.record, "CUKILN_RECORD", as_is);
  visit(options.remote, "CUKILN_REMOTE", as_is);
  visit(options.remote_key, "CUKILN_REMOTE_KEY", as_is);
  visit(options.nvrtc, "CUKILN_NVRTC", as_is);
  visit(options.nvcc, "CUKILN_NVCC", as_is);
  visit(options.compiler, "CUKILN_COMPILER",
        one_of<CompilerMode>({{"worker", CompilerMode::worker}, {"in-process", CompilerMode::in_process}}));
  visit(options.jobs, "CUKILN_JOBS", parse_jobs);
  visit(options.compile_timeout, "CUKILN_COMPILE_TIMEOUT", parse_seconds);
  visit(options.lock_timeout, "CUKILN_LOCK_TIMEOUT", parse_seconds);
  visit(options.debug, "CUKILN_DEBUG",
        one_of<DebugInfo>(
            {{"none", DebugInfo::none}, {"lineinfo", DebugInfo::lineinfo}, {"device", DebugInfo::device}}));
  visit(options.dump_dir, "CUKILN_DUMP_DIR", as_is);
  const auto on_or_off = one_of<bool>({{"0", false}, {"1", true}, {"false", false}, {"true", true}});
  visit(options.portable, "CUKILN_PORTABLE", on_or_off);
  visit(options.batch_invariant, "CUKILN_BATCH_INVARIANT", on_or_off);
  visit(options.tuning, "CUKILN_TUNING", as_is);
  visit(options.log_level, "CUKILN_LOG",
        one_of<LogLevel>({{"trace", LogLevel::trace},
                          {"debug", LogLevel::debug},
                          {"info", LogLevel::info},
                          {"warn", LogLevel::warn},
                          {"warning", LogLevel::warn},
                          {"error", LogLevel::error},
                          {"off", LogLevel::off}}));
}

template <class Value>
void unless_set(std::optional<Value>& option, std::type_identity_t<Value> value = {}) {
  if (!option) option = std::move(value);
}

}  // namespace

void detail::set_option(RuntimeOptions& options, std::string_view name, const std::string& text) {
  std::vector<std::string> names;
  for_each_option(options, [&](auto& option, llvm::StringRef variable, const auto& parse) {
    names.push_back(variable.split('_').second.lower());
    if (names.back() == name) option = parse(text, names.back().c_str());
  });
  // Anything but the start or a slip of a real name may be a misplaced secret.
  const auto resembles = [&](llvm::StringRef known) {
    return known.contains(name) || known.edit_distance(name) <= 3;
  };
  require(llvm::is_contained(names, name), "a runtime has no option ",
          llvm::any_of(names, resembles) ? concat("'", name, "'") : "of the name given", "; expected one of ",
          llvm::join(names, ", "));
}

std::vector<std::string> take_unknown_variables() {
  std::vector<std::string> known{"CUKILN_OPERATIONS", "CUKILN_TILE_KERNELS", "CUKILN_FLASH_MLA"};
  RuntimeOptions unused;
  for_each_option(unused, [&](auto&, const char* variable, const auto&) { known.emplace_back(variable); });
  // The project's own builds and tests set these.
  const llvm::Regex is_for_development("^CUKILN_(TEST_.*|REQUIRE_GPU|BUILD|CUDA_ROOT|PREFIX|GIT_.*)$");
  std::vector<std::string> warnings;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("CUKILN_")) continue;
    const llvm::StringRef name = llvm::StringRef(*variable).split('=').first;
    if (!llvm::is_contained(known, name) && !is_for_development.match(name))
      warnings.push_back(
          detail::concat(name.str(), " is no setting, and is ignored", suggestion(name, known)));
  }
  static std::atomic<bool> taken{false};
  return warnings.empty() || taken.exchange(true) ? std::vector<std::string>() : warnings;
}

RuntimeOptions with_defaults(RuntimeOptions options) {
  for_each_option(options, [](auto& option, const char* variable, const auto& parse) {
    // An empty variable counts as unset, as in a container's `-e NAME=`.
    const std::string text = environment(variable);
    if (!option && !text.empty()) option = parse(text, variable);
  });
  unless_set(options.cache_dir, cache::default_dir());
  unless_set(options.cache_max_bytes, cache::default_max_bytes);
  unless_set(options.bundles);
  unless_set(options.on_miss, OnMiss::compile);
  unless_set(options.on_fault, OnFault::fail);
  unless_set(options.remote);
  unless_set(options.remote_key);
  unless_set(options.compiler, CompilerMode::worker);
  unless_set(options.compile_timeout, std::chrono::minutes(10));
  unless_set(options.lock_timeout, cache::CacheOptions{}.lock_timeout);
  unless_set(options.debug, DebugInfo::none);
  unless_set(options.portable, false);
  unless_set(options.batch_invariant, false);
  unless_set(options.log_level, LogLevel::warn);
  if (!options.jobs) options.jobs = default_job_count();

  for (auto* path : {&options.cache_dir, &options.record, &options.nvrtc, &options.nvcc, &options.dump_dir,
                     &options.tuning}) {
    *path = path->value_or("").empty() ? "" : absolute_path(**path);
  }
  for (std::string& bundle : *options.bundles) bundle = absolute_path(bundle);

  if (*options.jobs < 1 || *options.jobs > max_jobs) {
    bad_value("the job count (CUKILN_JOBS)", std::to_string(*options.jobs),
              detail::concat("1 to ", max_jobs));
  }
  if (options.compile_timeout->count() <= 0) {
    bad_value("the compile time limit (CUKILN_COMPILE_TIMEOUT)",
              detail::concat(options.compile_timeout->count(), " ms"), "more than 0");
  }
  options.compile_timeout = std::min(*options.compile_timeout, longest_wait);
  options.lock_timeout = std::min(*options.lock_timeout, longest_wait);
  return options;
}

}  // namespace cukiln
