#include "tools/bench/cases.hpp"

#include <algorithm>
#include <cukiln/operation/tuned.hpp>
#include <limits>

#include "support/files.hpp"
#include "support/json_document.hpp"

namespace cukiln::bench {
namespace {

using detail::concat;
using kit::FieldInfo;
using kit::FieldRole;
using kit::Operation;

constexpr std::int64_t kMaxRuns = 1'000'000;

L2State parse_l2(const std::string& text) {
  for (const L2State state : {L2State::written, L2State::read, L2State::warm}) {
    if (text == name_of(state)) return state;
  }
  detail::fail(ErrorCode::invalid_argument, "--l2 is '", text, "'; expected written, read or warm");
}

/// Moves the harness's own flags from `settings` into the case.
void take_options(Settings& settings, Case& to) {
  const auto take_switch = [&](const char* name) {
    return parse_switch(name, take_setting(settings, name).value_or("false"));
  };
  const auto take_integer = [&](const char* name, auto& value, std::int64_t min, std::int64_t max) {
    if (const auto text = take_setting(settings, name)) value = parse_integer(name, *text, min, max);
  };
  CaseOptions& options = to.options;
  take_integer("num_iters", options.timer.samples, 1, kMaxRuns);
  take_integer("dry_run_iters", options.timer.warmup_runs, 0, kMaxRuns);
  take_integer("random_seed", options.seed, 0, std::numeric_limits<std::int64_t>::max());
  options.timer.use_graph = !take_switch("no_cuda_graph");
  options.timer.use_cupti = !take_switch("use_cuda_events");
  options.timer.rest_after_sample = take_switch("sleep_after_run");
  if (const auto text = take_setting(settings, "l2")) options.timer.l2 = parse_l2(*text);
  if (const auto text = take_setting(settings, "throttle_threshold")) {
    options.timer.throttle_threshold = parse_real("throttle_threshold", *text, 0, 1);
  }
  options.tag = take_setting(settings, "case_tag").value_or("");
  options.autotune_cache = take_setting(settings, "autotune_cache").value_or("");
  options.refcheck = take_switch("refcheck");
  options.allow_mismatch = take_switch("allow_output_mismatch");
  options.profile = take_switch("profile");
  options.autotune = take_switch("autotune");
  options.refcheck |= options.autotune;
  take_integer("max_candidates", options.max_candidates, 1, kMaxRuns);
  options.print_repro_command = take_switch("generate_repro_command");
  take_setting(settings, "repro_command");
  if (take_switch("use_cupti")) to.warnings.emplace_back("--use_cupti changes nothing: CUPTI is the default");

  const auto is_pdl = [](const FieldInfo* info) { return std::string_view(info->name) == "enable_pdl"; };
  if (std::ranges::none_of(to.operation->fields(), is_pdl) && take_switch("enable_pdl")) {
    to.warnings.push_back(concat("--enable_pdl is ignored: ", to.operation->name(), " has no such choice"));
  }
}

/// The combinations of the tunables among `flags`, which loses them. "all" stands for every candidate.
std::vector<Settings> take_configurations(Flags& flags, const Operation& operation) {
  Flags tunables;
  for (const FieldInfo* info : operation.fields()) {
    if (info->role != FieldRole::tunable) continue;
    for (const std::string& value : flags.take(info->name)) {
      if (value != "all") tunables.add(info->name, {value});
      for (const std::int64_t bits : info->allowed) {
        if (value == "all") tunables.add(info->name, {info->text(bits)});
      }
    }
  }
  return tunables.sweep();
}

/// "name=value,name=value" over `configuration`.
Settings with_chosen(Settings configuration, std::string chosen) {
  std::ranges::replace(chosen, ',', ' ');
  for (auto& setting : kit::split_settings(chosen)) {
    take_setting(configuration, setting.first);
    configuration.push_back(std::move(setting));
  }
  return configuration;
}

void add_contender(Contender contender, Case& to) {
  std::erase_if(contender.configuration, [](const auto& setting) { return setting.second == "none"; });
  kit::configured(*to.operation, {}, contender.configuration);
  const auto is_same = [&](const Contender& other) { return other.label() == contender.label(); };
  if (std::ranges::none_of(to.contenders, is_same)) to.contenders.push_back(std::move(contender));
}

void add_contenders(const Words& backends, const std::vector<Settings>& configurations, Case& to) {
  const std::vector<const Backend*> extensions = Backend::of(to.operation->name());
  std::string known = concat(kShipped, ", ", kCpuReference);
  for (const Backend* extension : extensions) known += concat(", ", extension->name);
  for (const std::string& word : backends) {
    const std::string name = word.substr(0, word.find(':'));
    const auto extension = std::ranges::find(extensions, word, &Backend::name);
    if (name == kShipped || word == "auto") {
      const std::string chosen = word.substr(std::min(name.size() + 1, word.size()));
      for (const Settings& configuration :
           chosen == "all" ? all_configurations(*to.operation) : configurations) {
        add_contender({name, with_chosen(configuration, chosen == "all" ? "" : chosen)}, to);
      }
    } else if (extension != extensions.end() || word == kCpuReference) {
      add_contender({word, {}, extension == extensions.end() ? nullptr : *extension}, to);
    } else {
      to.warnings.push_back(concat("there is no back end '", word, "'; ", to.routine, " has ", known));
    }
  }
  if (to.contenders.empty()) throw Error(ErrorCode::invalid_argument, to.warnings.back());
}

void refuse_unknown(const Settings& settings, const Operation& operation) {
  Words known = flag_names(Use::bench);
  const auto first_field = std::ssize(known);
  for (const FieldInfo* info : operation.fields()) known.push_back(concat("--", info->name));
  for (const auto& [name, value] : settings) {
    if (std::find(known.begin() + first_field, known.end(), "--" + name) != known.end()) continue;
    detail::fail(ErrorCode::invalid_argument, operation.name(), " has no setting '", name, "'",
                 suggestion("--" + name, known), " `cukiln ops ", operation.name(), "` lists them");
  }
}

void expand_routine(const std::string& routine, Flags flags, std::vector<Case>& cases) {
  const RoutineAlias* alias = RoutineAlias::find(routine);
  Case common{.routine = routine, .operation = &kit::find_operation(alias ? alias->operation : routine)};
  for (const std::string& text : flags.take("verbose")) {
    common.options.verbosity += parse_switch("verbose", text) ? 1 : 0;
  }
  const Words backends = flags.has("backends") ? flags.take("backends") : Words{kShipped};
  add_contenders(backends, take_configurations(flags, *common.operation), common);
  for (Settings& settings : flags.sweep()) {
    Case& added = cases.emplace_back(common);
    take_options(settings, added);
    if (alias != nullptr && alias->translate != nullptr) alias->translate(settings);
    refuse_unknown(settings, *added.operation);
    added.values = added.operation->usual(settings);
  }
}

}  // namespace

std::string Contender::label() const {
  return configuration.empty() ? backend : concat(kShipped, ":", settings_text(configuration, ","));
}

std::string Contender::resolved_label() const {
  return is_shipped() ? Contender{.configuration = configuration.empty() ? tuned : configuration}.label()
                      : backend;
}

kit::Values Case::values_for(const Contender& contender) const {
  return kit::configured(*operation, values,
                         contender.configuration.empty() ? contender.tuned : contender.configuration);
}

Settings Case::settings() const {
  Settings differing;
  for (const FieldInfo* info : operation->fields()) {
    const bool is_set = values.has(info->index);
    const std::int64_t bits = values.bits(info->index);
    const std::optional<std::int64_t> usual = info->usual_bits ? info->usual_bits : info->default_bits;
    if (is_set ? info->default_bits == bits && usual == bits : !usual) continue;
    differing.emplace_back(info->name, is_set ? info->text(bits) : "none");
  }
  return differing;
}

std::string Case::command() const {
  std::string text = concat("cukiln bench --routine ", operation->name());
  for (const auto& [name, value] : settings()) text += concat(" --", name, " ", shell_quoted(value));
  text += " --backends";
  for (const Contender& contender : contenders) text += " " + contender.label();
  const TimerOptions& timer = options.timer;
  text += concat(" --num_iters ", timer.samples.value_or(0), " --dry_run_iters ",
                 timer.warmup_runs.value_or(0), " --random_seed ", options.seed);
  const std::pair<bool, std::string> optional_flags[] = {
      {!timer.use_graph, "no_cuda_graph"},
      {!timer.use_cupti, "use_cuda_events"},
      {timer.rest_after_sample, "sleep_after_run"},
      {timer.l2 != L2State::written, concat("l2 ", name_of(timer.l2))},
      {timer.throttle_threshold != TimerOptions{}.throttle_threshold,
       concat("throttle_threshold ", timer.throttle_threshold)},
      {options.refcheck, "refcheck"},
      {options.allow_mismatch, "allow_output_mismatch"},
      {options.autotune, "autotune"},
      {!options.autotune_cache.empty(), "autotune_cache=" + shell_quoted(options.autotune_cache)},
      {!options.tag.empty(), "case_tag=" + shell_quoted(options.tag)}};
  for (const auto& [is_given, flag] : optional_flags) text += is_given ? " --" + flag : "";
  return text;
}

std::vector<Case> expand(Flags flags) {
  const Words routines = flags.take("routine");
  detail::require(!routines.empty(), "--routine is missing; `cukiln ops` lists the operations");
  std::vector<Case> cases;
  for (const std::string& routine : routines) expand_routine(routine, flags, cases);
  return cases;
}

std::vector<Case> expand_list(const std::string& name, std::string_view text, const Flags& outer) {
  std::vector<Case> cases;
  for (const ListLine& line : case_lines(text)) {
    std::vector<Case> of_line;
    try {
      Words words = split_words(line.text);
      // So that a row's repeat command can be pasted in.
      if (words.size() >= 2 && words[0] == "cukiln" && words[1] == "bench") {
        words.erase(words.begin(), words.begin() + 2);
      }
      Flags flags(words);
      // Other harnesses' lists name a file on each line; only the outer command's counts.
      flags.take("output_path");
      flags.inherit(outer);
      of_line = expand(std::move(flags));
    } catch (const Error& error) {
      of_line = {Case{.error = error.what()}};
    }
    for (Case& one : of_line) {
      one.origin = concat(name, ":", line.number, ": ", line.text);
      cases.push_back(std::move(one));
    }
  }
  return cases;
}

std::vector<Case> read_cases(Flags flags) {
  const Words lists = flags.take("testlist");
  if (lists.empty()) return expand(flags);
  std::vector<Case> all;
  for (const std::string& path : lists) {
    const std::vector<Case> cases = expand_list(path, read_text_file(path, "test list"), flags);
    if (cases.empty()) detail::fail(ErrorCode::invalid_file, "the test list ", path, " holds no case");
    all.insert(all.end(), cases.begin(), cases.end());
  }
  return all;
}

std::vector<Settings> all_configurations(const Operation& operation) {
  Flags everything;
  for (const FieldInfo* info : operation.fields()) everything.add(info->name, {"all"});
  return take_configurations(everything, operation);
}

}  // namespace cukiln::bench
