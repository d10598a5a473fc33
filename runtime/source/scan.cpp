#include "runtime/source/scan.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Path.h>

#include <cukiln/detail/text.hpp>
#include <unordered_map>
#include <unordered_set>

#include "runtime/source/builtin_headers.hpp"
#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln::source {
namespace {

using detail::concat;

// Bundles are indexed by the digest, so neither the search nor what is hashed may ever change.
class Scanner {
 public:
  Scanner(const std::string& name, FileTree& tree, const Flags& flags)
      : name_(name), tree_(tree), flags_(flags) {}

  /// Breadth first, so that a file's depth is that of its shortest route and the stack stays flat.
  Scan run() {
    add(llvm::sys::path::filename(name_).str(), tree_.source(), 0);
    Edges pre_includes;
    for (const std::string& name : flags_.pre_includes) {
      pre_includes.push_back(follow(0, {.name = name}));
      if (pre_includes.back() == 0) mislead("--pre-include=" + name);
    }
    for (std::size_t index = 0; index < scan_.files.size(); ++index) {
      Edges edges;
      const File file = scan_.files[index].file;
      if (file.text) {
        check(directives_ += file.text->includes().size(), limits::include_directives, "include directives");
        for (const Include& include : file.text->includes()) {
          if (include.next) mislead("#include_next in " + file.path);
          if (include.form != Include::Form::macro_probe) {
            edges.push_back(follow(index, include));
          } else {
            mislead("__has_include behind a macro in " + file.path);
          }
        }
      } else if (const std::string_view other = keyed_builtin(file.path)->includes; !other.empty()) {
        edges.push_back(reach(index, builtin(std::string(other)), std::string(other)));
      }
      edges_.push_back(std::move(edges));
    }
    if (llvm::any_of(flags_.options, [](const std::string& option) { return option.starts_with("-D"); }))
      mislead("-D after -U");
    scan_.digest = digest(pre_includes);
    return std::move(scan_);
  }

 private:
  /// For each include, 1 + the index of its file, or 0 without one.
  using Edges = std::vector<std::size_t>;

  void check(std::size_t count, std::size_t limit, const char* what) const {
    if (count <= limit) return;
    detail::fail(ErrorCode::limit_exceeded, "template '", name_, "' is over the limit of ", limit, " ", what);
  }

  void mislead(const std::string& construct) {
    scan_.is_open = true;
    if (scan_.misleading_construct.empty()) scan_.misleading_construct = construct;
  }

  static std::optional<File> builtin(const std::string& name) {
    if (keyed_builtin(name) == nullptr) return std::nullopt;
    return File{nullptr, name, "builtin:" + name};
  }

  /// Hard links count as copies, so that copying a tree keeps its keys.
  static const std::string& identity_of(const File& file) {
    return file.on_disk ? file.real_path : file.identity;
  }

  std::size_t follow(std::size_t from, const Include& include) {
    if (include.form == Include::Form::macro) {
      scan_.has_macro_includes = scan_.is_open = true;
      return 0;
    }
    const File includer = scan_.files[from].file;
    const std::string& name = include.name;
    const bool quoted = include.form == Include::Form::quoted;
    const std::string neighbour = join_path(parent_path(includer.path), name);
    const std::string name_beside = join_path(parent_path(scan_.files[from].part.name), name);
    std::optional<File> found;
    const auto finds = [&](std::optional<File> file) {
      found = std::move(file);
      return found && (!include.next || identity_of(*found) != identity_of(includer));
    };

    if (quoted && !includer.on_disk && finds(tree_.in_memory(neighbour)))
      return reach(from, found, name_beside);
    const auto in_memory_folder = [&](const FileTree::Folder& folder) {
      return !folder.is_mixed && finds(tree_.in_memory(join_path(folder.prefix, name)));
    };
    if (finds(tree_.in_memory(name)) || llvm::any_of(tree_.folders(), in_memory_folder)) {
      if (quoted && includer.on_disk && !include.next) tree_.hide(neighbour);
      return reach(from, found, name);
    }
    if (name.starts_with('/')) return reach(from, finds(tree_.on_disk(name)) ? found : std::nullopt, name);
    if (quoted && includer.on_disk && finds(tree_.on_disk(neighbour))) return reach(from, found, name_beside);
    for (std::uint32_t position = 0; position < tree_.folders().size(); ++position) {
      const FileTree::Folder& folder = tree_.folders()[position];
      const Spot spot{Place::folder, position, name};
      if (!folder.is_mixed) {
        if (finds(tree_.on_disk(join_path(folder.path, name)))) return reach(from, found, name);
      } else if (tree_.owner_of(spot) == Owner::neighbour && tree_.at(spot)) {
        // A serving host may lack such a folder, so its files stay out of the key.
        mislead(concat(name, ", which lies among the toolkit's headers"));
      }
    }
    return reach(from, builtin(name), name);
  }

  std::size_t reach(std::size_t from, const std::optional<File>& file, const std::string& name) {
    if (!file) {
      scan_.is_open = true;
      return 0;
    }
    const auto known = by_identity_.find(identity_of(*file));
    if (known == by_identity_.end()) {
      add(name, *file, depths_[from] + 1);
      return scan_.files.size();
    }
    scan_.reaches_source |= known->second == 0;
    const std::string& first_route = scan_.files[known->second].file.path;
    const auto is_quoted = [](const Include& include) { return include.form != Include::Form::angled; };
    if (file->on_disk && file->path != first_route && llvm::any_of(file->text->includes(), is_quoted) &&
        real_path(parent_path(file->path)) != real_path(parent_path(first_route))) {
      mislead(concat(file->path, ", which a link gives two sets of neighbours"));
    }
    return known->second + 1;
  }

  void add(const std::string& name, const File& file, std::size_t depth) {
    check(depth, limits::include_depth, "levels of include depth");
    check(scan_.files.size() + 1, limits::template_files, "included files");
    if (file.text) check(bytes_ += file.text->bytes.size(), limits::template_bytes, "bytes in all its files");
    by_identity_.emplace(identity_of(file), scan_.files.size());
    depths_.push_back(depth);
    scan_.files.push_back(
        {file.text ? cache::Part{unique_name(name), file.text->digest}
                   : cache::Part{file.path, *cache::Digest::from_hex(keyed_builtin(file.path)->digest)},
         file});
  }

  std::string unique_name(const std::string& wanted) {
    std::string name = wanted.starts_with('/') ? llvm::sys::path::filename(wanted).str() : normalized(wanted);
    while (name.starts_with("../")) name.erase(0, 3);
    std::replace_if(
        name.begin(), name.end(), [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; }, '_');
    if (name.empty() || name == "..") name = "kernel.cu";
    while (keyed_builtin(name) != nullptr || !names_.insert(name).second)
      name.insert(0, std::to_string(scan_.files.size()) + "/");
    return name;
  }

  cache::Digest digest(const Edges& pre_includes) const {
    cache::Hasher hasher;
    const auto add_list = [&](const auto& list) {
      hasher.add(list.size());
      for (const auto& item : list) hasher.add(item);
    };
    hasher.add(scan_.files.size());
    for (std::size_t index = 0; index < scan_.files.size(); ++index) {
      hasher.add(scan_.files[index].part.digest);
      add_list(edges_[index]);
    }
    add_list(pre_includes);
    for (std::size_t index = 0; index < pre_includes.size(); ++index)
      hasher.add(pre_includes[index] != 0 ? "" : flags_.pre_includes[index]);
    add_list(flags_.defines);
    add_list(flags_.options);
    return hasher.finish();
  }

  const std::string& name_;
  FileTree& tree_;
  const Flags& flags_;
  Scan scan_;
  std::vector<Edges> edges_;
  std::vector<std::size_t> depths_;
  std::unordered_map<std::string, std::size_t> by_identity_;
  std::unordered_set<std::string> names_;
  std::size_t bytes_ = 0;
  std::size_t directives_ = 0;
};

}  // namespace

Scan scan(const std::string& name, FileTree& tree, const Flags& flags) {
  return Scanner(name, tree, flags).run();
}

}  // namespace cukiln::source
