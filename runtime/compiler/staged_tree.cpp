#include "runtime/compiler/staged_tree.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <sys/stat.h>

#include <cukiln/detail/text.hpp>
#include <filesystem>
#include <set>

#include "runtime/source/builtin_headers.hpp"
#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

using llvm::StringRef;
using source::Place;
using source::Spot;

/// Marks the second link of an include folder that is both in memory and on disk.
constexpr std::string_view disk_suffix = "-disk";

struct Operands {
  /// Whatever looks like a header's name in a directive, and so may reach an include through a macro.
  std::vector<std::string> names;
  /// Whether a probe's name is put together by a macro.
  bool has_computed_probe = false;
};

Operands operands_in(StringRef text) {
  const auto is_in_name = [](char c) { return llvm::isAlnum(c) || StringRef("_./+-").contains(c); };
  Operands operands;
  bool continued = false;
  for (StringRef line : llvm::split(text, '\n')) {
    line = line.trim();
    const bool is_directive = continued || line.take_front() == "#";
    continued = is_directive && line.take_back() == "\\";
    if (!is_directive || line.contains("pragma") || line.contains("#error")) continue;
    if (const std::size_t at = line.find_insensitive("has_include"); at != StringRef::npos) {
      const StringRef operand = line.drop_front(at).split('(').second.ltrim();
      operands.has_computed_probe |=
          operand.take_front() == "#" || operand.drop_while(is_in_name).take_front() == "(";
    }
    for (std::size_t at = 0; (at = line.find_first_of("<\"", at)) != StringRef::npos; ++at) {
      const StringRef name = line.drop_front(at + 1).take_while(is_in_name);
      if (!name.empty() && line.substr(at + 1 + name.size(), 1) == (line[at] == '<' ? ">" : "\""))
        operands.names.push_back(name.str());
    }
  }
  return operands;
}

}  // namespace

StagedTree::StagedTree(source::View& view) : view_(view) {
  std::error_code error;
  std::string pattern =
      std::filesystem::absolute(std::filesystem::temp_directory_path(error) / "cukiln-XXXXXX");
  if (error || ::mkdtemp(pattern.data()) == nullptr)
    detail::fail(ErrorCode::io, "cannot create a temporary folder for the compiler; check TMPDIR");
  folder_ = pattern;
}

void StagedTree::fill() {
  const source::FileTree& tree = view_.data().tree;
  // Deep enough for names that start with "..".
  const auto staged = [&](const std::string& name) {
    std::string path = source::normalized(
        folder_ + (name.starts_with('/') ? "/absolute" : "/relative/0/1/2/3/4/5/6/7/") + name);
    detail::require(
        (path + "/").starts_with(folder_ + "/absolute/") || (path + "/").starts_with(folder_ + "/relative/"),
        "the name '", name, "' goes up by too many folders");
    return path;
  };
  for (const auto& [name, text] : tree.memory()) write_bytes(staged(name), text->bytes);
  const source::File& main = tree.source();
  if (!main.on_disk) write_bytes(staged(main.path), main.text->bytes);
  for (const std::string& name : source::builtin_header_names()) {
    if (view_.data().compiler == cukiln::Compiler::nvrtc || name.starts_with("cukiln/"))
      write_bytes(folder_ + "/builtin/" + name, source::builtin_header(name)->bytes);
  }

  link(source::folder_name(Place::source),
       main.on_disk ? parent_path(main.path) : staged(parent_path(main.path)), false);
  link(source::folder_name(Place::memory), staged(""));
  std::vector<std::pair<std::string, std::string>> on_disk;
  for (std::uint32_t at = 0; at < tree.folders().size(); ++at) {
    const source::FileTree::Folder& folder = tree.folders()[at];
    std::string name = source::folder_name(Place::folder, at);
    if (!tree.memory().empty() && std::filesystem::exists(staged(folder.prefix))) {
      link(name, staged(folder.prefix));
      name += disk_suffix;
    }
    on_disk.emplace_back(name, folder.path);
  }
  for (const auto& [name, path] : on_disk) link(name, path);
  link(source::folder_name(Place::builtin), folder_ + "/builtin");
  for (std::uint32_t at = 0; at < view_.toolkit_folders().size(); ++at)
    link(source::folder_name(Place::toolkit, at), view_.toolkit_folders()[at]);

  struct stat status {};
  ::stat(join_path(folder_, root).c_str(), &status);
  made_ = status.st_ctim;
}

StagedTree::~StagedTree() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void StagedTree::link(const std::string& name, const std::string& target, bool is_searched) {
  std::error_code error;
  std::filesystem::create_directory(join_path(folder_, root), error);
  if (!error)
    std::filesystem::create_directory_symlink(target, detail::concat(folder_, "/", root, "/", name), error);
  if (error) detail::fail(ErrorCode::io, "cannot create a link in ", folder_, ": ", error.message());
  if (is_searched) include_folders_.push_back(detail::concat(root, "/", name));
}

std::vector<Spot> StagedTree::probe_includes(const Spot& includer) {
  const source::File* file = view_.look(includer);
  if (file == nullptr) {
    saw_all_ = false;
    return {};
  }
  const Spot beside{includer.place, includer.position, parent_path(includer.name)};
  const bool is_users =
      includer.place != Place::absolute && view_.data().tree.owner_of(includer) != source::Owner::toolkit;
  std::vector<Spot> found;
  const auto look_in = [&](Spot spot, const std::string& name) {
    spot.name = join_path(spot.name, name);
    // The toolkit has no links to folders, and its headers include each other by ever longer routes.
    if (!is_users) spot.name = source::normalized(spot.name);
    if (view_.look(spot) != nullptr) found.push_back(spot);
  };
  const Operands operands = operands_in(file->text->bytes);
  saw_all_ &= !(is_users && operands.has_computed_probe);
  std::vector<std::string> names = operands.names;
  for (const source::Include& include : file->text->includes()) names.push_back(include.name);
  for (const std::string& name : names) {
    if (name.empty() || name.starts_with('/')) continue;
    try {
      // Every folder, since #include_next goes on past a hit.
      if (includer.place != Place::absolute) look_in(beside, name);
      for (const Spot& folder : view_.search_path()) look_in(folder, name);
    } catch (const Error& error) {
      // A name that only looks like a header's may be that of any file.
      if (error.code() != ErrorCode::invalid_argument) saw_all_ = false;
    }
  }
  return found;
}

void StagedTree::note_read(const std::string& path) {
  Spot spot{Place::absolute, 0, path};
  if (StringRef rest = path; !path.starts_with('/')) {
    if (!rest.consume_front(root) || !rest.consume_front("/")) return;
    auto [place, name] = rest.split('/');
    place.consume_back(disk_suffix);
    spot = source::spot_of((place + "/" + name).str()).value();
  }
  probe_includes(spot);
  // A macro may have named it, from any file of the user's.
  if (spot.place != Place::absolute && view_.data().scan.has_macro_includes) {
    std::set<Spot> folders(view_.search_path().begin(), view_.search_path().end());
    for (const auto& [other, file] : view_.seen()) {
      const auto is_macro = [](const source::Include& include) {
        return include.form == source::Include::Form::macro;
      };
      if (file && other.place != Place::absolute && llvm::any_of(file->text->includes(), is_macro))
        folders.insert({other.place, other.position, parent_path(other.name)});
    }
    for (const Spot& folder : folders)
      view_.look({folder.place, folder.position, join_path(folder.name, spot.name)});
  }
}

void StagedTree::note_all_reachable() {
  saw_all_ &= !view_.data().scan.has_macro_includes;
  std::vector<Spot> pending{{Place::source, 0, view_.data().tree.source_name()}};
  for (const auto& [spot, file] : view_.seen()) {
    if (file) pending.push_back(spot);
  }
  // A file's includes depend on its folder, which a link can change.
  std::set<std::pair<std::string, std::string>> visited;
  while (!pending.empty()) {
    const Spot spot = std::move(pending.back());
    pending.pop_back();
    const source::File* file = view_.look(spot);
    if (visited.emplace(file->identity, file->on_disk ? real_path(parent_path(file->path)) : "").second)
      llvm::append_range(pending, probe_includes(spot));
  }
}

bool StagedTree::can_vouch() const {
  bool unchanged = true;
  for (const auto& [spot, file] : view_.seen()) {
    if (!file || !file->on_disk) continue;
    struct stat status {};
    const bool is_there = ::stat(file->path.c_str(), &status) == 0;
    if (std::tie(status.st_ctim.tv_sec, status.st_ctim.tv_nsec) > std::tie(made_.tv_sec, made_.tv_nsec))
      unchanged = false;
    if (is_there && !S_ISREG(status.st_mode)) continue;
    if (const auto now = source::read_disk_file(file->path); !now || now->text != file->text) {
      detail::fail(ErrorCode::io, "'", file->path, "' changed after the template ", view_.data().name,
                   " read it, and this compiler reads the disk; make the Template again");
    }
  }
  return saw_all_ && unchanged;
}

}  // namespace cukiln::compiler
