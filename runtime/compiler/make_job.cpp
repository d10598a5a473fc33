#include "runtime/compiler/make_job.hpp"

#include <algorithm>
#include <cukiln/detail/text.hpp>

#include "runtime/source/template_data.hpp"

namespace cukiln::compiler {
namespace {

using detail::concat;

// NVRTC names anonymous namespaces after the first external definition, or without one after its process id,
// which would make each cubin differ. The function is unused, so the optimiser drops it.
constexpr const char* anchor_header = "cukiln/anchor.cuh";
constexpr const char* anchor_text = "__device__ void cukiln_module_anchor() {}\n";

std::string include_line(const std::string& path) { return concat("#include \"", path, "\"\n"); }

/// Stands between a macro-named include and its file, and reports the name to the log.
std::string reporting_header(std::size_t includer, const std::string& operand) {
  return concat(
      "#ifndef CUKILN_SPELL\n#define CUKILN_QUOTE(...) #__VA_ARGS__\n"
      "#define CUKILN_SPELL(...) CUKILN_QUOTE(__VA_ARGS__)\n#endif\n#pragma message(\"",
      macro_include_marker, includer, " \" CUKILN_SPELL(", operand, "))\n#include ", operand, "\n");
}

/// A file's text with new operands in its includes, and every line where it was.
std::string redirected(const Template::Data& data, std::size_t index, const std::string& root,
                       SourceFiles& headers) {
  const source::File& file = data.files[index];
  const std::string_view original = file.text;
  std::string text;
  std::size_t copied = 0;
  for (const auto& [include, target] : file.edges) {
    std::string path;
    if (target) {
      path = concat(root, "/", data.files[*target].name);
    } else if (include.form == source::Include::Form::macro) {
      path = concat(root, "/", file.name, ".include-", include.offset);
      headers[path] = reporting_header(index, include.name);
    } else {
      continue;
    }
    const std::string_view operand = original.substr(include.offset, include.length);
    text.append(original.substr(copied, include.offset - copied));
    for (auto lines = std::count(operand.begin(), operand.end(), '\n'); lines > 0; --lines) text += "\\\n";
    text.append("\"").append(path).append("\"");
    copied = include.offset + include.length;
  }
  return text.append(original.substr(copied));
}

}  // namespace

std::map<std::string, std::size_t> files_by_spelling(const Template::Data& data) {
  constexpr std::size_t ambiguous = SIZE_MAX;
  std::map<std::string, std::size_t> files;
  for (const source::File& file : data.files) {
    for (const source::Edge& edge : file.edges) {
      const std::size_t target = edge.file.value_or(ambiguous);
      std::size_t& known = files.emplace(edge.include.name, target).first->second;
      if (known != target) known = ambiguous;
    }
  }
  std::erase_if(files, [](const auto& file) { return file.second == ambiguous; });
  return files;
}

Job make_job(const Request& request, const std::string& root,
             const std::vector<std::string>& toolkit_folders) {
  const Template::Data& data = request.specialization.source().data();
  const auto path_of = [&](const std::string& name) { return concat(root, "/", name); };

  SourceFiles headers;
  for (std::size_t index = 0; index < data.files.size(); ++index) {
    headers[path_of(data.files[index].name)] = redirected(data, index, root, headers);
  }
  if (data.has_macro_includes) {
    for (const auto& [spelling, index] : files_by_spelling(data)) {
      headers.emplace(spelling, include_line(path_of(data.files[index].name)));
    }
  }
  // The toolkit's headers ask for these by name.
  for (const auto& [name, text] : source::builtin_headers()) {
    headers.emplace(path_of(name), text);
    headers.emplace(name, include_line(path_of(name)));
  }
  headers.emplace(path_of(anchor_header), anchor_text);

  Job job{.instantiation = request.specialization.instantiation()};
  auto main = headers.extract(path_of(data.files.front().name));
  job.names.push_back(std::move(main.key()));
  job.texts.push_back(std::move(main.mapped()));
  for (auto& [name, text] : headers) {
    job.names.push_back(name);
    job.texts.push_back(std::move(text));
  }

  job.options = request.standard_options();
  job.options.insert(job.options.end(),
                     {"--gpu-architecture=" + request.target.name(), "--no-source-include", "-Xptxas=-v"});
  for (const std::string& folder : toolkit_folders) job.options.push_back("--include-path=" + folder);
  for (const std::string& define : data.flags.defines) job.options.push_back("-D" + define);
  job.options.push_back("--pre-include=" + path_of(anchor_header));
  if (request.needs_device_types()) job.options.push_back("--pre-include=" + path_of(source::types_header));
  for (const source::Edge& edge : data.pre_includes) {
    job.options.push_back("--pre-include=" +
                          (edge.file ? path_of(data.files[*edge.file].name) : edge.include.name));
  }
  for (const std::string& option : data.flags.options) {
    const bool silences_log = option == "-w" || option == "--disable-warnings";
    if (!silences_log || !data.has_macro_includes) job.options.push_back(option);
  }
  return job;
}

}  // namespace cukiln::compiler
