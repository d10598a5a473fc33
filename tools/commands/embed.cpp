// Writes a template and the headers that it reaches as C++. cukiln_embed_template runs it.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>

#include <cukiln/detail/text.hpp>

#include "cache/files.hpp"
#include "runtime/source/template_data.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/request_options.hpp"

namespace cukiln::cli {
namespace {

using Kind = source::Location::Kind;

struct Embedded {
  SourceFiles files;
  std::string name;
  TemplateOptions options;
};

std::string without_dots(const std::string& path) {
  llvm::SmallString<256> result(path);
  llvm::sys::path::remove_dots(result, true);
  return std::string(result);
}

/// Moves the files to a folder that exists nowhere, keeping their places relative to each other, so that each
/// include finds what it found on disk and the binary holds no path of the build machine.
Embedded relocate(const Template::Data& data) {
  std::string root = llvm::sys::path::parent_path(without_dots(data.files.front().location.path)).str();
  const auto widen = [&](const std::string& path) {
    while (root.size() > 1 && !(without_dots(path) + "/").starts_with(root + "/"))
      root = llvm::sys::path::parent_path(root).str();
  };
  llvm::for_each(data.folders, widen);
  for (const source::File& file : data.files) {
    if (file.location.kind == Kind::disk) widen(file.location.path);
  }
  const auto moved = [&](const std::string& path) {
    return "/cukiln-embedded" + without_dots(path).substr(root.size() > 1 ? root.size() : 0);
  };

  Embedded embedded{.name = moved(data.files.front().location.path),
                    .options = {.defines = data.flags.defines, .options = data.flags.options}};
  for (const source::File& file : data.files) {
    if (file.location.kind == Kind::disk) embedded.files[moved(file.location.path)] = file.text;
  }
  for (const std::string& folder : data.folders) embedded.options.include_dirs.push_back(moved(folder));
  for (const std::string& name : data.flags.pre_includes)
    embedded.options.options.push_back("--pre-include=" + name);
  if (Template::from_embedded(embedded.files, embedded.name, embedded.options).data().digest != data.digest) {
    detail::fail(ErrorCode::invalid_argument, data.name,
                 " cannot be embedded: it includes a file by an absolute path, or by two routes of which one "
                 "is a link");
  }
  return embedded;
}

std::string generate(const Embedded& embedded, llvm::StringRef function) {
  std::string text;
  llvm::raw_string_ostream out(text);
  const auto quote = [&](llvm::StringRef bytes) -> llvm::raw_ostream& {
    out << '"';
    // Two question marks could start a trigraph.
    for (const llvm::StringRef piece : llvm::split(bytes, "??"))
      out.write_escaped(piece) << (piece.end() != bytes.end() ? "\\?\\?" : "");
    return out << '"';
  };
  const auto list = [&](const char* field, const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      out << "    options." << field << ".push_back(";
      quote(item) << ");\n";
    }
  };
  const std::size_t scope = function.rfind("::");
  out << "// Written by `cukiln embed`.\n#include <cukiln/template.hpp>\n\n";
  if (scope != llvm::StringRef::npos) out << "namespace " << function.take_front(scope) << " {\n";
  out << "const cukiln::Template& " << function.drop_front(scope == llvm::StringRef::npos ? 0 : scope + 2)
      << "() {\n"
      << "  static const char* const texts[][2] = {\n";
  for (const auto& [name, contents] : embedded.files) {
    out << "      {";
    quote(name) << ", ";
    quote(contents) << "},\n";
  }
  out << "  };\n  static const cukiln::Template source = [] {\n    cukiln::SourceFiles files;\n"
      << "    for (const auto& text : texts) files[text[0]] = text[1];\n    cukiln::TemplateOptions "
         "options;\n";
  list("include_dirs", embedded.options.include_dirs);
  list("defines", embedded.options.defines);
  list("options", embedded.options.options);
  out << "    return cukiln::Template::from_embedded(files, ";
  quote(embedded.name) << ", options);\n  }();\n  return source;\n}\n"
                       << (scope != llvm::StringRef::npos ? "}\n" : "");
  return text;
}

/// In Make's syntax, which Ninja reads too.
std::string dependencies(const std::string& output, const Template::Data& data) {
  std::string text;
  const auto add = [&](const std::string& path) {
    for (const char c : path) text.append(c == ' ' || c == '#' ? "\\" : (c == '$' ? "$" : "")).push_back(c);
  };
  add(output);
  text += ':';
  for (const source::File& file : data.files) {
    if (file.location.kind != Kind::disk) continue;
    text += " \\\n  ";
    add(file.location.path);
  }
  return text + "\n";
}

int run_embed(Arguments& arguments) {
  namespace cl = llvm::cl;
  SourceOptions source_options;
  Text function("function", cl::Required, cl::value_desc("name"),
                cl::desc("The function to define, such as engine::attention_template"));
  Text output("o", cl::Required, cl::value_desc("file"), cl::desc("The C++ file to write"));
  Text depfile("depfile", cl::value_desc("file"),
               cl::desc("Also list the files that were read, for a build system"));
  arguments.parse();
  if (function.empty() ||
      !llvm::all_of(function, [](char c) { return llvm::isAlnum(c) || c == '_' || c == ':'; })) {
    throw UsageError("--function is '" + function +
                     "'; expected a C++ name such as engine::attention_template");
  }

  const Template source = source_options.read();
  const Embedded embedded = relocate(source.data());
  cache::replace_file(cache::FileSystem::real(), output, {generate(embedded, function)});
  if (!depfile.empty())
    cache::replace_file(cache::FileSystem::real(), depfile, {dependencies(output, source.data())});
  if (arguments.json())
    print_json(json::Object{{"output", json_text(output)},
                            {"files", static_cast<std::int64_t>(embedded.files.size())}});
  return exit_success;
}

const Command embed_command("embed", "Write a template and its headers as C++, to be linked into a program",
                            run_embed);

}  // namespace
}  // namespace cukiln::cli
