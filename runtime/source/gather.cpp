// Follows a template's includes, reading each file once.
#include <llvm/Support/Path.h>

#include <cukiln/detail/text.hpp>
#include <unordered_map>
#include <unordered_set>

#include "runtime/compiler/toolkit.hpp"
#include "runtime/files.hpp"
#include "runtime/limits.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::source {
namespace {

class Gatherer {
 public:
  Gatherer(Template::Data& data, SearchPath search) : data_(data), search_(std::move(search)) {}

  /// Breadth first, so that a file's depth is that of its shortest route and the stack stays flat.
  void run(Location location, std::string text) {
    add(llvm::sys::path::filename(data_.name).str(), std::move(location), std::move(text), 0);
    for (const std::string& name : data_.flags.pre_includes)
      data_.pre_includes.push_back(follow(0, {.name = name}));
    for (std::size_t index = 0; index < data_.files.size(); ++index) {
      std::vector<Include> includes = scan_includes(data_.files[index].text);
      directives_ += includes.size();
      check(directives_, limits::include_directives, "include directives");
      for (Include& include : includes) {
        Edge edge = follow(index, std::move(include));
        data_.files[index].edges.push_back(std::move(edge));
      }
    }
  }

 private:
  void check(std::size_t count, std::size_t limit, const char* what) const {
    if (count <= limit) return;
    detail::fail(ErrorCode::limit_exceeded, "template '", data_.name, "' is over the limit of ", limit, " ",
                 what);
  }

  Edge follow(std::size_t from, Include include) {
    const bool macro = include.form == Include::Form::macro;
    std::optional<Location> location =
        macro ? std::nullopt : search_.find(data_.files[from].location, include);
    if (!location) {
      data_.uses_toolkit = true;
      data_.has_macro_includes |= macro;
      return {std::move(include), std::nullopt};
    }
    if (const auto known = by_identity_.find(location->identity); known != by_identity_.end()) {
      return {std::move(include), known->second};
    }
    std::string text = location->kind == Location::Kind::disk
                           ? read_bytes(location->path, limits::source_file_bytes, "header")
                           : *search_.contents(*location);
    const std::string name =
        location->beside ? join_path(parent_path(data_.files[from].name), include.name) : include.name;
    add(name, std::move(*location), std::move(text), depths_[from] + 1);
    return {std::move(include), data_.files.size() - 1};
  }

  void add(const std::string& name, Location location, std::string text, std::size_t depth) {
    check(depth, limits::include_depth, "levels of include depth");
    check(data_.files.size() + 1, limits::template_files, "included files");
    check(text.size(), limits::source_file_bytes, "bytes in one file");
    check(bytes_ += text.size(), limits::template_bytes, "bytes in all its files");
    text = without_byte_order_mark(std::move(text));
    if (text.find('\0') != std::string::npos) {
      throw Error(ErrorCode::invalid_argument,
                  "'" + location.path + "' holds a zero byte; expected CUDA C++ text");
    }
    // NVRTC ends a line only at a line feed, so one comment would hide the rest of such a file.
    if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
    by_identity_.emplace(location.identity, data_.files.size());
    depths_.push_back(depth);
    const cache::Digest digest = cache::Digest::of(text);
    std::string unique = location.kind == Location::Kind::builtin ? location.path : unique_name(name);
    data_.files.push_back({std::move(unique), std::move(location), std::move(text), digest});
  }

  /// A name that stays below any folder and that fits between the quotes of an #include.
  std::string unique_name(const std::string& wanted) {
    std::string name = wanted.starts_with('/') ? llvm::sys::path::filename(wanted).str() : normalized(wanted);
    while (name.starts_with("../")) name.erase(0, 3);
    std::replace_if(
        name.begin(), name.end(), [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; }, '_');
    if (name.empty() || name == "..") name = "kernel.cu";
    while (builtin_headers().contains(name) || !names_.insert(name).second) {
      name.insert(0, std::to_string(data_.files.size()) + "/");
    }
    return name;
  }

  Template::Data& data_;
  SearchPath search_;
  std::unordered_map<std::string, std::size_t> by_identity_;
  std::unordered_set<std::string> names_;
  std::vector<std::size_t> depths_;
  std::size_t bytes_ = 0;
  std::size_t directives_ = 0;
};

cache::Digest digest_of(const Template::Data& data) {
  cache::Hasher hasher;
  const auto add_edges = [&](const std::vector<Edge>& edges) {
    hasher.add(edges.size());
    for (const Edge& edge : edges) hasher.add(edge.file ? *edge.file + 1 : 0);
  };
  hasher.add(data.files.size());
  for (const File& file : data.files) {
    hasher.add(file.digest);
    add_edges(file.edges);
  }
  add_edges(data.pre_includes);
  for (const Edge& edge : data.pre_includes) hasher.add(edge.file ? "" : edge.include.name);
  for (const auto* list : {&data.flags.defines, &data.flags.options}) {
    hasher.add(list->size());
    for (const std::string& flag : *list) hasher.add(flag);
  }
  return hasher.finish();
}

}  // namespace

Template::Data gather(std::string name, Location location, std::string text,
                      const std::vector<const SourceFiles*>& memory, const TemplateOptions& options) {
  Template::Data data{.name = std::move(name), .flags = sort_flags(options)};
  for (const std::string& dir : data.flags.include_dirs) {
    std::string folder = absolute_path(dir);
    (compiler::is_toolkit_folder(folder) ? data.toolkit_dirs : data.folders).push_back(std::move(folder));
  }
  Gatherer(data, {memory, data.flags.include_dirs, data.folders}).run(std::move(location), std::move(text));
  if (data.has_macro_includes) {
    for (const SourceFiles* files : memory) {
      for (const auto& file : *files) data.header_names[file.first];
    }
  }
  data.digest = digest_of(data);
  return data;
}

}  // namespace cukiln::source
