#pragma once

#include <cukiln/dtype.hpp>
#include <cukiln/export.hpp>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace cukiln {

/// File contents by the name that an #include would use.
using SourceFiles = std::map<std::string, std::string>;

class Template;

/// nvcc also takes files that mix host and device code, and is several times slower.
enum class Compiler { nvrtc, nvcc };

/// From "nvrtc" or "nvcc".
CUKILN_API Compiler compiler_named(std::string_view name);

struct TemplateOptions {
  /// Headers held in memory. They win over files on disk; only those that are read enter a key.
  SourceFiles headers;
  /// Folders on disk, and prefixes of the names in `headers`.
  std::vector<std::string> include_dirs;
  /// "NAME" or "NAME=VALUE".
  std::vector<std::string> defines;
  /// Further options of the compiler, such as "--use_fast_math". "-dlto" optimises across linked sources.
  std::vector<std::string> options;
  /// Instantiations, such as "produce<64>", that come from one compile. They share the source's variables
  /// with each other and with its plain kernels.
  std::vector<std::string> kernels;
  /// Sources that are compiled apart and linked with this one.
  std::vector<Template> link;
  Compiler compiler = Compiler::nvrtc;
};

/// One template argument, as C++ spells it.
class TemplateArg {
 public:
  TemplateArg(DType dtype) : text_(device_type_of(dtype)) {}
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  TemplateArg(Integer value) {
    if constexpr (std::is_same_v<Integer, bool>) {
      text_ = value ? "true" : "false";
    } else {
      text_ = std::to_string(value);
    }
  }
  /// Any other type or constant, such as "my::Tile<64, 32>".
  TemplateArg(std::string text) : text_(std::move(text)) {}
  TemplateArg(const char* text) : text_(text) {}

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

class Specialization;

/// CUDA C++ source and its headers, each read once. Immutable and cheap to copy.
class CUKILN_API Template {
 public:
  /// A source, or a cubin that was built elsewhere.
  static Template from_file(const std::string& path, const TemplateOptions& options = {});
  /// `name` is what logs call the source; quoted includes are looked up beside it among `options.headers`.
  static Template from_string(std::string source, const TemplateOptions& options = {},
                              const std::string& name = "kernel.cu");
  /// The file `name` among `files`, such as cukiln_embed_files makes.
  static Template from_embedded(const SourceFiles& files, const std::string& name,
                                const TemplateOptions& options = {});

  /// The bytes of a cubin that was built elsewhere. Its kernels go by their C++ names or their symbols.
  static Template from_cubin(std::string bytes, const std::string& name = "kernel.cubin");

  /// `kernel<args...>`; with no arguments, `kernel` as it is written, which may hold its own.
  template <class... Args>
  Specialization specialize(std::string_view kernel, const Args&... args) const;
  Specialization instantiate(std::string_view kernel, const std::vector<TemplateArg>& args) const;

  const std::string& name() const;

  struct Data;
  explicit Template(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  const Data& data() const { return *data_; }

 private:
  std::shared_ptr<const Data> data_;
};

/// A template with one of its kernels named: all that a compile needs but the target. Immutable.
class CUKILN_API Specialization {
 public:
  const Template& source() const { return source_; }
  /// Such as "scale<float,128>", with spacing normalised.
  const std::string& instantiation() const { return instantiation_; }

  /// A copy that recording and frozen misses report as this JSON object. It does not enter a key.
  Specialization with_manifest_entry(std::string json) const;
  bool has_manifest_entry() const { return !manifest_entry_.empty(); }
  /// The JSON object that makes `precompile` build this specialisation.
  std::string manifest_entry() const;

 private:
  friend class Template;
  Specialization(Template source, std::string instantiation)
      : source_(std::move(source)), instantiation_(std::move(instantiation)) {}

  Template source_;
  std::string instantiation_;
  std::string manifest_entry_;
};

template <class... Args>
Specialization Template::specialize(std::string_view kernel, const Args&... args) const {
  return instantiate(kernel, {TemplateArg(args)...});
}

}  // namespace cukiln
