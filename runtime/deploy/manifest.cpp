#include "runtime/deploy/manifest.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cukiln/detail/text.hpp>
#include <set>

#include "runtime/files.hpp"
#include "runtime/limits.hpp"
#include "runtime/request.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln {
namespace {

class Expander {
 public:
  Expander(Runtime& runtime, const JsonDocument& document, std::string folder, const Catalogue* catalogue)
      : runtime_(runtime), document_(document), folder_(std::move(folder)), catalogue_(catalogue) {}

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
    for (const Target target : entry.targets) {
      attempt(entry, [&] {
        for (const Specialization& variant :
             catalogue_->variants(runtime_, entry.operation, settings, target))
          add(variant, target);
      });
    }
  }

  void expand_template(const ManifestEntry& entry, const Values& values) {
    const auto field = [&](const char* name) {
      for (std::size_t at = 0; at < values.size(); ++at) {
        if (entry.fields[at].name == name) return *values[at];
      }
      return ManifestEntry::Value();
    };
    attempt(entry, [&] {
      const source::Flags flags = source::sort_flags(
          {.include_dirs = field("include_dirs"), .defines = field("defines"), .options = field("options")});
      TemplateOptions options{.headers = entry.headers, .defines = flags.defines, .options = flags.options};
      for (const std::string& dir : flags.include_dirs)
        options.include_dirs.push_back(join_path(folder_, dir));
      for (std::string& dir : field("header_dirs")) options.include_dirs.push_back(std::move(dir));
      for (const std::string& name : flags.pre_includes) options.options.push_back("--pre-include=" + name);

      const ManifestEntry::Value name = field("name");
      const Template source = field("source").empty()
                                  ? Template::from_string(field("text").front(), options,
                                                          name.empty() ? "kernel.cu" : name.front())
                                  : Template::from_file(join_path(folder_, field("source").front()), options);
      for (const std::string& kernel : entry.kernels) {
        for (const Target target : entry.targets) add(source.specialize(kernel), target);
      }
    });
  }

  Runtime& runtime_;
  const JsonDocument& document_;
  std::string folder_;
  const Catalogue* catalogue_;
  Manifest manifest_;
  std::set<cache::Digest> seen_;
};

}  // namespace

Manifest expand_manifest(Runtime& runtime, const JsonDocument& document, const std::string& folder,
                         const ManifestOptions& options) {
  Expander expander(runtime, document, folder, options.catalogue);
  for (const ManifestEntry& entry : parse_manifest(document, options)) expander.expand(entry);
  return expander.take();
}

Manifest read_manifest(Runtime& runtime, const std::string& path, const ManifestOptions& options) {
  const JsonDocument document(path, read_bytes(path, limits::manifest_bytes, "manifest"));
  return expand_manifest(runtime, document, parent_path(path), options);
}

}  // namespace cukiln
