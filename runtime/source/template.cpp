#include <elf.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cukiln/detail/text.hpp>
#include <cukiln/template.hpp>

#include "runtime/source/template_data.hpp"
#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln {
namespace {

source::TextPtr text_or_cubin(std::string bytes, const std::string& path) {
  return bytes.starts_with(ELFMAG) ? source::Text::of_bytes(std::move(bytes))
                                   : source::Text::of_source(std::move(bytes), path);
}

/// Whether two characters would join into another token without the space between them.
bool space_matters(char left, char right) {
  const auto is_word = [](char c) { return llvm::isAlnum(c) || c == '_' || (c & 0x80) != 0; };
  return (is_word(left) && is_word(right)) || (left == right && llvm::StringRef("+-&|:").contains(left));
}

std::string checked_instantiation(const std::string& written) {
  if (written.size() > limits::instantiation_bytes) {
    detail::fail(ErrorCode::limit_exceeded, "an instantiation is over the limit of ",
                 limits::instantiation_bytes, " bytes");
  }
  std::string text = source::with_normal_spacing(written);
  detail::require(!text.empty() && text.find_first_of(std::string_view("\0\n\r", 3)) == std::string::npos,
                  "'", text, "' is not a kernel's name; expected one such as scale<float, 128>");
  return text;
}

}  // namespace

source::File source::main_on_disk(const std::string& path) {
  return disk_file(absolute_path(path),
                   text_or_cubin(read_bytes(path, limits::source_file_bytes, "source"), path));
}

source::File source::main_in_memory(std::string bytes, const std::string& name) {
  std::string path = source::normalized(name);
  if (path.empty() || path.ends_with("..") || path == "/") path = "kernel.cu";
  return {text_or_cubin(std::move(bytes), name), path, "memory:" + path};
}

std::string source::with_normal_spacing(std::string_view text) {
  std::string result;
  bool pending_space = false;
  char quote = '\0';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (quote == '\0' && llvm::isSpace(c)) {
      pending_space = !result.empty();
      continue;
    }
    if (pending_space && space_matters(result.back(), c)) result += ' ';
    const bool digit_separator =
        c == '\'' && !pending_space && !result.empty() && llvm::isHexDigit(result.back());
    pending_space = false;
    result += c;
    if (quote == '\0') {
      if ((c == '"' || c == '\'') && !digit_separator) quote = c;
    } else if (c == '\\' && at + 1 < text.size()) {
      result += text[++at];
    } else if (c == quote) {
      quote = '\0';
    }
  }
  return result;
}

Template::Data::Data(std::string called, source::File source, const std::vector<const SourceFiles*>& memory,
                     const TemplateOptions& options, const std::vector<std::string>& folder_paths)
    : name(std::move(called)),
      flags(source::sort_flags(options)),
      compiler(options.compiler),
      is_cubin(source.text->bytes.starts_with(ELFMAG)),
      tree(std::move(source), flags.include_dirs, folder_paths, memory) {
  for (const std::string& kernel : options.kernels) kernels.push_back(checked_instantiation(kernel));
  llvm::sort(kernels);
  kernels.erase(std::unique(kernels.begin(), kernels.end()), kernels.end());
  for (const Template& other : options.link) {
    std::vector<Template> added = other.data().link;
    added.insert(added.begin(), other);
    for (const Template& one : added) {
      if (llvm::none_of(link, [&](const Template& known) { return &known.data() == &one.data(); }))
        link.push_back(one);
    }
  }
  if (is_cubin) {
    detail::require(flags.defines.empty() && flags.pre_includes.empty() &&
                        llvm::all_of(flags.options, source::asks_for_linking),
                    "'", name, "' is a cubin, so it takes no defines or options");
    const source::File& cubin = tree.source();
    scan = {.files = {{{tree.source_name(), cubin.text->digest}, cubin}}, .digest = cubin.text->digest};
  } else {
    scan = source::scan(name, tree, flags);
  }
  tree.seal(scan.is_open || compiler == Compiler::nvcc);
}

Compiler compiler_named(std::string_view name) {
  detail::require(name == "nvrtc" || name == "nvcc", "the compiler is '", name, "'; expected nvrtc or nvcc");
  return name == "nvcc" ? Compiler::nvcc : Compiler::nvrtc;
}

Template Template::from_file(const std::string& path, const TemplateOptions& options) {
  return Template(
      std::make_shared<Data>(path, source::main_on_disk(path), std::vector{&options.headers}, options));
}

Template Template::from_string(std::string source, const TemplateOptions& options, const std::string& name) {
  return Template(std::make_shared<Data>(name, source::main_in_memory(std::move(source), name),
                                         std::vector{&options.headers}, options));
}

Template Template::from_embedded(const SourceFiles& files, const std::string& name,
                                 const TemplateOptions& options) {
  const auto found = files.find(name);
  detail::require(found != files.end(), "'", name, "' is not among the ", files.size(), " embedded files");
  return Template(std::make_shared<Data>(name, source::main_in_memory(found->second, name),
                                         std::vector{&options.headers, &files}, options));
}

Template Template::from_cubin(std::string bytes, const std::string& name) {
  if (!bytes.starts_with(ELFMAG)) detail::fail(ErrorCode::invalid_file, "'", name, "' is not a cubin");
  return from_string(std::move(bytes), {}, name);
}

const std::string& Template::name() const { return data_->name; }

Specialization Template::instantiate(std::string_view kernel, const std::vector<TemplateArg>& args) const {
  std::string text(kernel);
  for (const TemplateArg& arg : args) text.append(&arg == args.data() ? "<" : ",").append(arg.text());
  if (!args.empty()) text += '>';
  return {*this, checked_instantiation(text)};
}

Specialization Specialization::with_manifest_entry(std::string json) const {
  Specialization copy = *this;
  copy.manifest_entry_ = std::move(json);
  return copy;
}

}  // namespace cukiln
