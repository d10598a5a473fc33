#include "cache/explain.hpp"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cache/bundle.hpp"
#include "cache/entry_file.hpp"
#include "support/text.hpp"

namespace cukiln::cache {
namespace {

using Differences = std::vector<Difference>;
using NamedValues = std::map<std::string, std::string>;

void compare(Differences& found, const char* kind, const std::string& name, const std::string& cached,
             const std::string& requested) {
  if (cached != requested) found.push_back({kind, name, cached, requested});
}

void compare_each(Differences& found, const char* kind, NamedValues cached, NamedValues requested) {
  for (const auto& named : requested) cached.try_emplace(named.first);
  for (const auto& [name, value] : cached) compare(found, kind, name, value, requested[name]);
}

std::string kernel_name(const std::string& instantiation) {
  return instantiation.substr(0, instantiation.find('<'));
}

/// "k<pair<a,b>,4>" gives "pair<a,b>" and "4".
std::vector<std::string> template_arguments(const std::string& instantiation) {
  std::size_t open = instantiation.find('<');
  if (open == std::string::npos) return {};
  std::string_view list = std::string_view(instantiation).substr(open + 1);
  if (list.ends_with('>')) list.remove_suffix(1);

  std::vector<std::string> arguments(1);
  int angles = 0;
  int brackets = 0;
  for (char c : list) {
    brackets += (c == '(' || c == '{' || c == '[') - (c == ')' || c == '}' || c == ']');
    if (brackets == 0) angles += (c == '<') - (c == '>');
    if (c == ',' && angles == 0 && brackets == 0) {
      arguments.emplace_back();
    } else {
      arguments.back() += c;
    }
  }
  return arguments;
}

void compare_instantiations(Differences& found, const std::string& cached, const std::string& requested) {
  std::size_t before = found.size();
  compare(found, "kernel", "", kernel_name(cached), kernel_name(requested));
  std::vector<std::string> old_arguments = template_arguments(cached);
  std::vector<std::string> new_arguments = template_arguments(requested);
  std::size_t count = std::max(old_arguments.size(), new_arguments.size());
  old_arguments.resize(count);
  new_arguments.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    compare(found, "argument", std::to_string(i + 1), old_arguments[i], new_arguments[i]);
  }
  if (found.size() == before) compare(found, "kernel", "", cached, requested);
}

/// By what precedes "=", so that a changed value is one difference and not two.
NamedValues options_by_name(const std::vector<std::string>& options) {
  NamedValues named;
  for (const std::string& option : options) {
    std::string& value = named[option.substr(0, option.find('='))];
    if (!value.empty()) value += ' ';
    value += option;
  }
  return named;
}

void compare_options(Differences& found, const std::vector<std::string>& cached,
                     const std::vector<std::string>& requested) {
  std::size_t before = found.size();
  compare_each(found, "option", options_by_name(cached), options_by_name(requested));
  if (found.size() == before)
    compare(found, "option", "order", llvm::join(cached, " "), llvm::join(requested, " "));
}

NamedValues headers_by_name(const Inputs& inputs) {
  NamedValues named;
  for (std::size_t i = 1; i < inputs.parts.size(); ++i) {
    named[inputs.parts[i].name] += inputs.parts[i].digest.hex();
  }
  return named;
}

Part source_of(const Inputs& inputs) { return inputs.parts.empty() ? Part{} : inputs.parts.front(); }

/// A tier's faults are reported where it is used, and must not stop an explanation.
void unless_unreadable(const std::function<void()>& search) {
  try {
    search();
  } catch (const Error&) {
    return;
  }
}

}  // namespace

std::string Difference::describe() const {
  std::string subject = name.empty() ? kind : kind + " " + name;
  if (kind == "source" || kind == "header") {
    return printable(subject + (cached.empty()      ? " is new"
                                : requested.empty() ? " is no longer used"
                                                    : " changed"));
  }
  auto shown = [](const std::string& value) { return value.empty() ? "(none)" : value; };
  return printable(subject + ": " + shown(cached) + " -> " + shown(requested));
}

std::vector<Difference> differences(const Inputs& cached, const Inputs& requested) {
  Differences found;
  Part source = source_of(requested);
  compare(found, "source", source.name, source_of(cached).digest.hex(), source.digest.hex());
  compare_each(found, "header", headers_by_name(cached), headers_by_name(requested));
  compare_instantiations(found, cached.instantiation, requested.instantiation);
  compare_options(found, cached.options, requested.options);
  compare(found, "target", "", cached.target, requested.target);
  compare(found, "nvrtc", "", cached.compiler, requested.compiler);
  compare(found, "toolkit", "", cached.toolkit, requested.toolkit);
  return found;
}

std::optional<Nearest> nearest_entry(FileSystem& files, const std::string& dir,
                                     const std::vector<std::string>& bundles, const Inputs& requested) {
  std::optional<Nearest> nearest;
  // Lower is nearer: another kernel, the number of differences, then disuse.
  std::tuple<bool, std::size_t, Clock::duration> best;
  auto consider = [&](const Entry& entry, const std::string& bundle, Clock::time_point last_used) {
    const Inputs& cached = entry.inputs;
    bool other_kernel = kernel_name(cached.instantiation) != kernel_name(requested.instantiation);
    if (other_kernel && source_of(cached).digest != source_of(requested).digest) return;
    Differences found = differences(cached, requested);
    // A bundle serves whatever compiler built it.
    std::erase_if(found,
                  [&](auto& d) { return !bundle.empty() && (d.kind == "nvrtc" || d.kind == "toolkit"); });
    std::tuple distance(other_kernel, found.size(), -last_used.time_since_epoch());
    if (nearest && distance >= best) return;
    nearest = {entry.key, bundle, std::move(found)};
    best = distance;
  };

  for (const std::string& path : bundles) {
    unless_unreadable([&] {
      Bundle::open(path, files)
          .for_each([&](Entry&& entry, auto) { consider(entry, path, {}); }, [](auto&) {});
    });
  }
  unless_unreadable([&] {
    std::optional<Folder> folder = Folder::open(files, dir);
    if (!folder) return;
    folder->scan([&](const StoredFile& file, const std::string& path) {
      if (file.kind != FileKind::entry) return;
      EntryFile read = read_entry_file(*folder, path, file.key, ReadPurpose::inspection);
      if (read.state == EntryState::good) consider(read.entry, {}, file.modified);
    });
  });
  return nearest;
}

std::string describe(const std::optional<Nearest>& nearest) {
  if (!nearest) return "the cache has no entry of this kernel or its source";
  std::vector<std::string> lines;
  lines.reserve(nearest->differences.size());
  for (const Difference& difference : nearest->differences) lines.push_back(difference.describe());
  std::string place = nearest->bundle.empty() ? "" : " of " + printable(nearest->bundle);
  return "against entry " + nearest->key.hex() + place + ": " +
         (lines.empty() ? "the inputs are the same, so a file that it read has changed, or another release "
                          "of cuKiln made it"
                        : llvm::join(lines, "; "));
}

}  // namespace cukiln::cache
