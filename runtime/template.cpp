#include <llvm/ADT/StringExtras.h>

#include <cukiln/error.hpp>
#include <cukiln/template.hpp>

#include "runtime/files.hpp"
#include "runtime/limits.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln {
namespace {

source::Location in_memory(const std::string& name) {
  const std::string path = source::normalized(name);
  return {.kind = source::Location::Kind::memory, .path = path, .identity = "m:" + path};
}

/// Whether two characters would join into another token without the space between them.
bool space_matters(char left, char right) {
  const auto is_word = [](char c) { return llvm::isAlnum(c) || c == '_' || (c & 0x80) != 0; };
  return (is_word(left) && is_word(right)) || (left == right && llvm::StringRef("+-&|:").contains(left));
}

std::string with_normal_spacing(std::string_view text) {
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

}  // namespace

Template Template::from_file(const std::string& path, const TemplateOptions& options) {
  std::string text = read_bytes(path, limits::source_file_bytes, "source");
  source::Location location{
      .kind = source::Location::Kind::disk, .path = absolute_path(path), .identity = real_path(path)};
  return Template(std::make_shared<Data>(
      source::gather(path, std::move(location), std::move(text), {&options.headers}, options)));
}

Template Template::from_string(std::string source, const TemplateOptions& options, const std::string& name) {
  return Template(std::make_shared<Data>(
      source::gather(name, in_memory(name), std::move(source), {&options.headers}, options)));
}

Template Template::from_embedded(const SourceFiles& files, const std::string& name,
                                 const TemplateOptions& options) {
  const auto found = files.find(name);
  if (found == files.end()) {
    throw Error(ErrorCode::invalid_argument,
                "'" + name + "' is not among the " + std::to_string(files.size()) + " embedded files");
  }
  return Template(std::make_shared<Data>(
      source::gather(name, in_memory(name), found->second, {&options.headers, &files}, options)));
}

const std::string& Template::name() const { return data_->name; }

Specialization Template::instantiate(std::string_view kernel, const std::vector<TemplateArg>& args) const {
  std::string text(kernel);
  for (const TemplateArg& arg : args) text.append(&arg == args.data() ? "<" : ",").append(arg.text());
  if (!args.empty()) text += '>';
  if (text.size() > limits::instantiation_bytes) {
    throw Error(ErrorCode::limit_exceeded, "an instantiation is over the limit of " +
                                               std::to_string(limits::instantiation_bytes) + " bytes");
  }
  text = with_normal_spacing(text);
  if (text.empty() || text.find_first_of(std::string_view("\0\n\r", 3)) != std::string::npos) {
    throw Error(ErrorCode::invalid_argument,
                "'" + text + "' is not a kernel's name; expected one such as scale<float, 128>");
  }
  return {*this, std::move(text)};
}

Specialization Specialization::with_manifest_entry(std::string json) const {
  Specialization copy = *this;
  copy.manifest_entry_ = std::move(json);
  return copy;
}

}  // namespace cukiln
