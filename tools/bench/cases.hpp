// From flags and test lists to the cases that they name. Nothing here needs a GPU.
#pragma once

#include <cukiln/operation.hpp>
#include <cukiln/timer.hpp>

#include "tools/bench/extensions.hpp"
#include "tools/bench/flags.hpp"

namespace cukiln::bench {

/// The back end that is the shipped operation.
inline constexpr const char* kShipped = "cukiln";
/// The back end that is its CPU reference.
inline constexpr const char* kCpuReference = "reference";

/// One back end of a case.
struct Contender {
  std::string backend = kShipped;
  /// Tunables, for the shipped operation.
  Settings configuration;
  const Backend* extension = nullptr;
  /// From a tuning file, where no configuration was chosen.
  Settings tuned;

  bool is_shipped() const { return extension == nullptr && backend != kCpuReference; }
  /// As --backends takes it, such as "cukiln:block_threads=128".
  std::string label() const;
  /// The same with what "auto" and a tuning file stand for.
  std::string resolved_label() const;
};

struct CaseOptions {
  TimerOptions timer{.use_graph = true, .warmup_runs = 5, .samples = 30};
  std::int64_t seed = 42;
  bool refcheck = false;
  bool allow_mismatch = false;
  bool profile = false;
  bool autotune = false;
  /// Beyond this many combinations, tuning varies one tunable at a time.
  std::int64_t max_candidates = 64;
  bool print_repro_command = false;
  int verbosity = 0;
  std::string tag;
  std::string autotune_cache;
};

struct Case {
  /// Such as "list.txt:12: --routine x"; empty on the command line.
  std::string origin;
  /// Why a line of a list names no case. The rest is then unset.
  std::string error;

  /// As it was asked for, which may be an alias.
  std::string routine;
  const kit::Operation* operation = nullptr;
  /// With no tunable set.
  kit::Values values;
  std::vector<Contender> contenders;
  CaseOptions options;
  std::vector<std::string> warnings;

  kit::Values values_for(const Contender& contender) const;
  /// Those that differ from the operation's defaults.
  Settings settings() const;
  /// A command that repeats the case.
  std::string command() const;
};

/// A case for each combination of values, except that tunables become back ends of one case. Throws
/// invalid_argument.
std::vector<Case> expand(Flags flags);

/// The cases of a test list, with `outer` beneath each line's own flags. A bad line gives a case with an
/// error.
std::vector<Case> expand_list(const std::string& name, std::string_view text, const Flags& outer);

/// Those of each --testlist, or else those that the flags name.
std::vector<Case> read_cases(Flags flags);

/// Every combination of the operation's tunables.
std::vector<Settings> all_configurations(const kit::Operation& operation);

}  // namespace cukiln::bench
