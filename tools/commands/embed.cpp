// Writes a template and the headers that a compiler reads for it as C++. cukiln_embed_template runs it.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>

#include <cukiln/detail/text.hpp>
#include <set>

#include "runtime/deploy/tool_api.hpp"
#include "runtime/source/template_data.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/request_options.hpp"

namespace cukiln::cli {
namespace {

constexpr std::string_view embedded_heading = "// Written by `cukiln embed`.\n";
constexpr cache::OutputKind embedded_kind{
    "an embedded template", [](std::string_view start) { return start.starts_with(embedded_heading); }};
constexpr cache::OutputKind depfile_kind{"dependencies", [](std::string_view start) {
                                           return start.substr(0, start.find('\n')).ends_with(": \\") &&
                                                  start.find("\n\t") == std::string_view::npos;
                                         }};

struct Embedded {
  SourceFiles files;
  std::string name;
  TemplateOptions options;
  std::vector<Embedded> link;
  /// Where the files came from.
  std::vector<std::string> paths;
};

std::string without_dots(const std::string& path) {
  llvm::SmallString<256> result(path);
  llvm::sys::path::remove_dots(result, true);
  return std::string(result);
}

bool lies_in(const std::string& path, const std::string& folder) {
  return (without_dots(path) + "/").starts_with(without_dots(folder) + "/");
}

/// Moves the files to a folder that exists nowhere, keeping their places relative to each other, so that each
/// include finds what it found on disk and the binary holds no path of the build machine.
Embedded relocate(Runtime& runtime, const Template& source, const std::vector<Target>& targets) {
  const Template::Data& data = source.data();
  const std::vector<source::File> files = detail::files_read(runtime, source, targets);
  const std::vector<source::FileTree::Folder>& folders = data.tree.folders();
  // A toolkit's folder moves by itself, or the root would widen to show where the sources are.
  const auto mixed_folder_of = [&](const std::string& path) {
    return llvm::find_if(folders,
                         [&](const auto& folder) { return folder.is_mixed && lies_in(path, folder.path); });
  };
  std::string root = llvm::sys::path::parent_path(without_dots(data.tree.source().path)).str();
  const auto widen = [&](const std::string& path) {
    while (root.size() > 1 && mixed_folder_of(path) == folders.end() && !lies_in(path, root))
      root = llvm::sys::path::parent_path(root).str();
  };
  for (const auto& folder : folders) widen(folder.path);
  for (const source::File& file : files) widen(file.path);
  const auto moved = [&](const std::string& path) {
    if (const auto mixed = mixed_folder_of(path); mixed != folders.end())
      return detail::concat("/cukiln-toolkit", mixed - folders.begin(),
                            without_dots(path).substr(without_dots(mixed->path).size()));
    return "/cukiln-embedded" + without_dots(path).substr(root.size() > 1 ? root.size() : 0);
  };

  Embedded embedded{.name = moved(data.tree.source().path),
                    .options = {.defines = data.flags.defines,
                                .options = data.flags.options,
                                .kernels = data.kernels,
                                .compiler = data.compiler}};
  std::set<std::string> identities;
  for (const source::File& file : files) {
    embedded.files[moved(file.path)] = file.text->bytes;
    embedded.paths.push_back(file.path);
    identities.insert(file.identity);
  }
  const bool has_links = identities.size() != embedded.files.size();
  for (const auto& folder : folders) {
    embedded.options.include_dirs.push_back(moved(folder.path));
    if (folder.is_mixed) embedded.files[moved(folder.path) + "/" + source::mixed_folder_marker];
  }
  for (const std::string& name : data.flags.pre_includes)
    embedded.options.options.push_back("--pre-include=" + name);
  if (has_links ||
      Template::from_embedded(embedded.files, embedded.name, embedded.options).data().scan.digest !=
          data.scan.digest) {
    detail::fail(ErrorCode::invalid_argument, data.name,
                 " cannot be embedded: it includes a file by an absolute path, or by two routes of which one "
                 "is a link");
  }
  for (const Template& other : data.link) {
    embedded.link.push_back(relocate(runtime, other, targets));
    llvm::append_range(embedded.paths, embedded.link.back().paths);
  }
  return embedded;
}

/// An expression that makes the template.
void write_template(llvm::raw_ostream& out, const Embedded& embedded) {
  const auto quote = [&](llvm::StringRef bytes) -> llvm::raw_ostream& {
    out << "std::string(\"";
    // Two question marks could start a trigraph.
    for (const llvm::StringRef piece : llvm::split(bytes, "??"))
      out.write_escaped(piece) << (piece.end() != bytes.end() ? "\\?\\?" : "");
    return out << "\", " << bytes.size() << ")";
  };
  const auto list = [&](const char* field, const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      out << "    options." << field << ".push_back(";
      quote(item) << ");\n";
    }
  };
  out << "[] {\n    cukiln::SourceFiles files;\n    cukiln::TemplateOptions options;\n";
  for (const auto& [name, contents] : embedded.files) {
    out << "    files.emplace(";
    quote(name) << ", ";
    quote(contents) << ");\n";
  }
  list("include_dirs", embedded.options.include_dirs);
  list("defines", embedded.options.defines);
  list("options", embedded.options.options);
  list("kernels", embedded.options.kernels);
  if (embedded.options.compiler == Compiler::nvcc) out << "    options.compiler = cukiln::Compiler::nvcc;\n";
  for (const Embedded& other : embedded.link) {
    out << "    options.link.push_back(";
    write_template(out, other);
    out << ");\n";
  }
  out << "    return cukiln::Template::from_embedded(files, ";
  quote(embedded.name) << ", options);\n  }()";
}

std::string generate(const Embedded& embedded, llvm::StringRef function) {
  std::string text;
  llvm::raw_string_ostream out(text);
  const std::size_t scope = function.rfind("::");
  out << embedded_heading << "#include <cukiln/template.hpp>\n\n";
  if (scope != llvm::StringRef::npos) out << "namespace " << function.take_front(scope) << " {\n";
  out << "const cukiln::Template& " << function.drop_front(scope == llvm::StringRef::npos ? 0 : scope + 2)
      << "() {\n  static const cukiln::Template source = ";
  write_template(out, embedded);
  out << ";\n  return source;\n}\n" << (scope != llvm::StringRef::npos ? "}\n" : "");
  return text;
}

/// In Make's syntax, which Ninja reads too.
std::string dependencies(const std::string& output, const std::vector<std::string>& paths) {
  std::string text;
  const auto add = [&](const std::string& path) {
    for (const char c : path) text.append(c == ' ' || c == '#' ? "\\" : (c == '$' ? "$" : "")).push_back(c);
  };
  add(output);
  text += ':';
  for (const std::string& path : paths) {
    text += " \\\n  ";
    add(path);
  }
  return text + "\n";
}

int run_embed(Arguments& arguments) {
  const SourceOptions source_options(arguments);
  const std::string& function =
      arguments.required("--function", "NAME", "The function to define, such as engine::attention_template");
  const std::string& output = arguments.required("-o,--output", "FILE", "The C++ file to write");
  const std::string& depfile =
      arguments.text("--depfile", "FILE", "Also list the files that were read, for a build system");
  const Words& archs = arguments.list(
      "--arch", "SM,...",
      "Architectures whose headers to carry, where a macro chooses them (default: sm_80 to sm_120a)", ',');
  arguments.parse();
  if (function.empty() ||
      !llvm::all_of(function, [](char c) { return llvm::isAlnum(c) || c == '_' || c == ':'; })) {
    throw UsageError("--function is '" + function +
                     "'; expected a C++ name such as engine::attention_template");
  }

  const Template source = source_options.read();
  std::vector<Target> targets = parse_targets(archs);
  if (targets.empty()) {
    const source::Scan& scan = source.data().scan;
    // Otherwise only a header of the toolkit's can lead to more than the scan found.
    const bool depends_on_macros = scan.has_macro_includes || !scan.misleading_construct.empty();
    for (const int sm : depends_on_macros ? std::vector{80, 86, 89, 90, 100, 120} : std::vector{90})
      targets.push_back(Target::for_gpu(sm));
  }
  Runtime runtime;
  const Embedded embedded = relocate(runtime, source, targets);
  cache::OutputFile(output, embedded_kind, embedded.paths).write({generate(embedded, function)});
  if (!depfile.empty())
    cache::OutputFile(depfile, depfile_kind, embedded.paths).write({dependencies(output, embedded.paths)});
  if (arguments.json())
    print_json(json::Object{{"output", json_text(output)},
                            {"files", static_cast<std::int64_t>(embedded.files.size())}});
  return exit_success;
}

const Command embed_command("embed", "Write a template and its headers as C++, to be linked into a program",
                            run_embed);

}  // namespace
}  // namespace cukiln::cli
