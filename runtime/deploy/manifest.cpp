#include "runtime/deploy/manifest.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cukiln/detail/text.hpp>
#include <set>

#include "runtime/compiler/request.hpp"
#include "runtime/lookup/recording.hpp"
#include "runtime/source/template_data.hpp"
#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln {
namespace {

/// Whether each header folder is the include folder in its place, as its program wrote it. A recording has
/// both forms of each, and the two must share one position in the search.
bool are_pairs(const std::vector<std::string>& paths, const std::vector<std::string>& prefixes) {
  return std::equal(
      paths.begin(), paths.end(), prefixes.begin(), prefixes.end(),
      [](const std::string& path, const std::string& prefix) {
        return ("/" + source::normalized(absolute_path(path))).ends_with(source::normalized("/" + prefix)) ||
               source::normalized("/" + prefix) == "/";
      });
}

class Expander {
 public:
  Expander(Runtime& runtime, const JsonDocument& document, std::string folder, const Catalogue* catalogue,
           const DeviceInfo* device)
      : runtime_(runtime),
        document_(document),
        folder_(std::move(folder)),
        catalogue_(catalogue),
        device_(device) {}

  void expand(const ManifestEntry& entry) {
    for (std::size_t index = 0; index < entry.combinations && !entry.targets.empty(); ++index) {
      const std::vector<const ManifestEntry::Value*> values = entry.combination(index);
      entry.operation.empty() ? expand_template(entry, values) : expand_operation(entry, values);
    }
  }

  Manifest take() { return std::move(manifest_); }

 private:
  using Values = std::vector<const ManifestEntry::Value*>;

  /// A wrong value is the manifest's fault. Anything else fails one entry and leaves the others to be built.
  template <class Step>
  void attempt(const ManifestEntry& entry, Step step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::invalid_argument) document_.fail(entry.place, error.what());
      manifest_.failures.push_back({document_.describe(entry.place), error});
    }
    if (manifest_.variants.size() > limits::manifest_variants) {
      detail::fail(ErrorCode::limit_exceeded, document_.describe(entry.place),
                   ": the manifest expands to over the limit of ", limits::manifest_variants, " variants");
    }
  }

  void add(const Specialization& specialization, Target target) {
    if (seen_.insert(Request(specialization, target, DebugInfo::none).key).second) {
      manifest_.variants.push_back({specialization, target});
    }
  }

  void expand_operation(const ManifestEntry& entry, const Values& values) {
    Settings settings;
    for (std::size_t at = 0; at < values.size(); ++at)
      settings.emplace_back(entry.fields[at].name, llvm::join(*values[at], "x"));
    const auto variants_for = [&](Target target) {
      return catalogue_->variants(runtime_, entry.operation, settings, target);
    };
    for (const Target written : entry.targets) {
      attempt(entry, [&] {
        const Target target = device_ != nullptr ? runtime_.target_for(*device_, variants_for) : written;
        for (const Specialization& variant : variants_for(target)) add(variant, target);
      });
    }
  }

  Template template_of(const ManifestEntry& entry, const Values& values) const {
    const auto field = [&](const char* name) {
      for (std::size_t at = 0; at < values.size(); ++at) {
        if (entry.fields[at].name == name) return *values[at];
      }
      return ManifestEntry::Value();
    };
    const source::Flags flags = source::sort_flags(
        {.include_dirs = field("include_dirs"), .defines = field("defines"), .options = field("options")});
    TemplateOptions options{.defines = flags.defines,
                            .options = flags.options,
                            .kernels = entry.compiled_together,
                            .compiler = entry.compiler};
    for (const std::string& name : flags.pre_includes) options.options.push_back("--pre-include=" + name);
    for (const ManifestEntry& other : entry.link)
      options.link.push_back(template_of(other, other.combination(0)));

    std::vector<std::string> paths;
    for (const std::string& dir : flags.include_dirs) paths.push_back(join_path(folder_, dir));
    options.include_dirs = field("header_dirs");
    if (!are_pairs(paths, options.include_dirs)) {
      options.include_dirs.insert(options.include_dirs.begin(), paths.begin(), paths.end());
      paths.clear();
    }
    const bool on_disk = !field("source").empty();
    const std::string name = on_disk ? join_path(folder_, field("source").front())
                                     : (field("name").empty() ? "kernel.cu" : field("name").front());
    return Template(std::make_shared<Template::Data>(
        name, on_disk ? source::main_on_disk(name) : source::main_in_memory(field("text").front(), name),
        std::vector{&entry.headers}, options, paths));
  }

  void expand_template(const ManifestEntry& entry, const Values& values) {
    attempt(entry, [&] {
      const Template source = template_of(entry, values);
      for (const std::string& name : entry.kernels) {
        const Specialization kernel = source.specialize(name);
        for (const Target target : entry.targets)
          add(kernel, device_ != nullptr ? runtime_.target_for(*device_, kernel) : target);
      }
    });
  }

  Runtime& runtime_;
  const JsonDocument& document_;
  std::string folder_;
  const Catalogue* catalogue_;
  const DeviceInfo* device_;
  Manifest manifest_;
  std::set<cache::Digest> seen_;
};

}  // namespace

Manifest expand_manifest(Runtime& runtime, const JsonDocument& document, const std::string& folder,
                         const ManifestOptions& options, const DeviceInfo* device) {
  Expander expander(runtime, document, folder, options.catalogue, device);
  for (const ManifestEntry& entry : parse_manifest(document, options, device != nullptr))
    expander.expand(entry);
  return expander.take();
}

Manifest read_manifest(Runtime& runtime, const std::string& path, const ManifestOptions& options) {
  const JsonDocument document(path,
                              Recording::finished_part(read_bytes(path, limits::manifest_bytes, "manifest")));
  return expand_manifest(runtime, document, parent_path(path), options);
}

}  // namespace cukiln
