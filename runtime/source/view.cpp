#include "runtime/source/view.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cukiln/detail/text.hpp>

#include "runtime/source/builtin_headers.hpp"
#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln::source {
namespace {

constexpr const char* place_names[] = {"src", "memory", "include", "builtin", "toolkit"};

bool has_positions(Place place) { return place == Place::folder || place == Place::toolkit; }

std::optional<File> file_at(const Template::Data& data, const Spot& spot, const ToolkitFolders& toolkit) {
  if (spot.place == Place::toolkit) {
    const std::vector<std::string>& folders = toolkit();
    if (spot.position >= folders.size()) return std::nullopt;
    return read_disk_file(join_path(folders[spot.position], spot.name));
  }
  if (spot.place != Place::builtin) return data.tree.at(spot);
  const std::string name = normalized(spot.name);
  // nvcc has the real standard library.
  TextPtr text =
      data.compiler == Compiler::nvrtc || name.starts_with("cukiln/") ? builtin_header(name) : nullptr;
  if (!text) return std::nullopt;
  return File{std::move(text), name, "builtin:" + name};
}

/// Whether the product may differ under another name of the source.
bool name_matters(const Template::Data& data, const std::map<Spot, std::optional<File>>& seen,
                  std::string_view product) {
  const Scan& scan = data.scan;
  if (scan.reaches_source || scan.has_macro_includes || !scan.misleading_construct.empty()) return true;
  // An anonymous namespace's symbol has the name too, in the letters of an identifier.
  if (product.find(data.tree.source_name()) != std::string_view::npos ||
      product.find("_GLOBAL__N_") != std::string_view::npos ||
      product.find("_INTERNAL_") != std::string_view::npos) {
    return true;
  }
  const auto can_compute_with_it = [](const File& file) {
    const llvm::StringRef text = file.text->bytes;
    return text.contains("_FILE_") || text.contains("__builtin_FILE");
  };
  return can_compute_with_it(data.tree.source()) || llvm::any_of(seen, [&](const auto& one) {
           return one.second && owner_of(data, one.first) != Owner::toolkit &&
                  can_compute_with_it(*one.second);
         });
}

cache::Difference header_difference(const cache::Read& read, const std::optional<File>& now) {
  return {"header", read.spot.name, read.digest ? read.digest->hex() : "",
          now ? now->text->digest.hex() : ""};
}

}  // namespace

Owner owner_of(const Template::Data& data, const Spot& spot) {
  if (spot.place != Place::absolute || data.compiler != Compiler::nvcc) return data.tree.owner_of(spot);
  // The host's standard library and the toolkit come by absolute paths that no source spells.
  const auto is_it = [&](const Scan::Reached& reached) { return reached.file.path == spot.name; };
  return llvm::any_of(data.scan.files, is_it) ? Owner::user : Owner::toolkit;
}

std::string folder_name(Place place, std::uint32_t position) {
  return place_names[static_cast<int>(place)] + (has_positions(place) ? std::to_string(position) : "");
}

std::string path_of(const Spot& spot) {
  return spot.place == Place::absolute ? spot.name : folder_name(spot.place, spot.position) + "/" + spot.name;
}

std::optional<Spot> spot_of(std::string_view path) {
  const auto [folder, name] = llvm::StringRef(path).split('/');
  const llvm::StringRef word = folder.take_while(llvm::isAlpha);
  const auto* known = llvm::find(place_names, word);
  if (known == std::end(place_names)) return std::nullopt;
  Spot spot{static_cast<Place>(known - place_names), 0, name.ltrim('/').str()};
  const llvm::StringRef number = folder.drop_front(word.size());
  if (has_positions(spot.place) ? number.getAsInteger(10, spot.position) : !number.empty())
    return std::nullopt;
  return spot;
}

View::View(const Template::Data& data, const std::vector<std::string>& toolkit_folders)
    : data_(data), toolkit_folders_(toolkit_folders), search_path_{{Place::memory}} {
  for (std::uint32_t at = 0; at < data.tree.folders().size(); ++at)
    search_path_.push_back({Place::folder, at});
  search_path_.push_back({Place::builtin});
  for (std::uint32_t at = 0; at < toolkit_folders.size(); ++at) search_path_.push_back({Place::toolkit, at});
}

const File* View::look(const Spot& spot) {
  auto known = seen_.find(spot);
  if (known == seen_.end()) {
    if (seen_.size() >= limits::compiler_reads) {
      detail::fail(ErrorCode::limit_exceeded, "template '", data_.name, "' is over the limit of ",
                   limits::compiler_reads, " places in which the compiler looks for a header");
    }
    known = seen_
                .emplace(spot, file_at(
                                   data_, spot, [&]() -> auto& { return toolkit_folders_; }))
                .first;
  }
  return known->second ? &*known->second : nullptr;
}

std::optional<Spot> View::search(const std::optional<Spot>& first, const std::string& name) {
  std::vector<Spot> spots = name.starts_with('/') ? std::vector<Spot>{{Place::absolute}} : search_path_;
  if (first && !name.starts_with('/')) spots.insert(spots.begin(), *first);
  for (Spot& spot : spots) {
    spot.name = join_path(spot.name, name);
    if (look(spot) != nullptr) return spot;
  }
  return std::nullopt;
}

cache::Reads View::reads(std::string_view product) const {
  cache::Reads reads{.folders = static_cast<std::uint32_t>(data_.tree.folders().size())};
  if (name_matters(data_, seen_, product)) reads.source_name = data_.tree.source_name();
  std::map<std::string, std::uint32_t> numbers{{data_.tree.source().identity, 0}};
  for (const auto& [spot, file] : seen_) {
    if (spot == Spot{Place::source, 0, data_.tree.source_name()}) continue;
    cache::Read& read = reads.files.emplace_back(cache::Read{spot, owner_of(data_, spot)});
    if (!file) continue;
    read.digest = file->text->digest;
    // Installers link equal files at will, and that must not cost a compile.
    if (read.owner != Owner::toolkit)
      read.file = numbers.emplace(file->identity, numbers.size()).first->second;
  }
  return reads;
}

std::string View::real_path_of(const Spot& spot) const {
  const std::string& source = data_.tree.source_name();
  if (spot.place == Place::source && spot.name == source) return data_.name;
  if (const auto known = seen_.find(spot); known != seen_.end() && known->second) return known->second->path;
  if (spot.place == Place::source) return join_path(parent_path(data_.tree.source().path), spot.name);
  if (spot.place == Place::folder && spot.position < data_.tree.folders().size())
    return join_path(data_.tree.folders()[spot.position].path, spot.name);
  if (spot.place == Place::toolkit && spot.position < toolkit_folders_.size())
    return join_path(toolkit_folders_[spot.position], spot.name);
  return spot.name;
}

std::optional<cache::Difference> first_change(const Template::Data& data, const cache::Reads& reads,
                                              const ToolkitFolders& toolkit) {
  const FileTree& tree = data.tree;
  const std::size_t folders = tree.folders().size();
  if (!reads.source_name.empty() && reads.source_name != tree.source_name())
    return cache::Difference{"name", "", reads.source_name, tree.source_name()};
  if (toolkit && reads.folders != folders)
    return cache::Difference{"folders", "", std::to_string(reads.folders), std::to_string(folders)};

  const auto now_at = [&](const Spot& spot) { return file_at(data, spot, toolkit); };
  std::map<std::string, std::uint32_t> numbers{{tree.source().identity, 0}};
  std::map<std::uint32_t, std::string> identities{{0, tree.source().identity}};
  for (const cache::Read& read : reads.files) {
    try {
      // A search that came as far as the built-in headers would also have looked in any further folder.
      for (Spot further{Place::folder, reads.folders};
           read.spot.place == Place::builtin && further.position < folders; ++further.position) {
        further.name = read.spot.name;
        if (tree.owner_of(further) == Owner::toolkit) continue;
        if (const std::optional<File> file = now_at(further)) return header_difference({further}, file);
      }
      const bool toolkits =
          read.owner == Owner::toolkit || (!read.digest && tree.owner_of(read.spot) == Owner::toolkit);
      if (!toolkit && toolkits) continue;
      const std::optional<File> now = now_at(read.spot);
      if (!now && (!read.digest || (!toolkit && read.owner == Owner::neighbour))) continue;
      if (!now || now->text->digest != read.digest) return header_difference(read, now);
      if (!toolkits && (numbers.emplace(now->identity, read.file).first->second != read.file ||
                        identities.emplace(read.file, now->identity).first->second != now->identity)) {
        return cache::Difference{"links to", read.spot.name, "as they were", "others"};
      }
    } catch (const Error&) {
      // The compile that follows reports it.
      return header_difference(read, std::nullopt);
    }
  }
  return std::nullopt;
}

}  // namespace cukiln::source
