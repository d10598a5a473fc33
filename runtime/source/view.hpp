// A template's files as a compiler sees them, and the record of what it looked at.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/explain.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::source {

Owner owner_of(const Template::Data& data, const Spot& spot);

/// The folder that stands for a place, such as "src" or "include2". A compiler gets these in place of real
/// folders, so that `__FILE__` and line information hold no path of this machine.
std::string folder_name(Place place, std::uint32_t position = 0);
/// Such as "include2/a/b.h"; an absolute spot's own name.
std::string path_of(const Spot& spot);
/// The reverse, for any but an absolute spot.
std::optional<Spot> spot_of(std::string_view path);

/// One compile's view. Each spot has one answer for as long as it lives. Not thread-safe.
class View {
 public:
  /// Both outlive it.
  View(const Template::Data& data, const std::vector<std::string>& toolkit_folders);

  const Template::Data& data() const { return data_; }
  const std::vector<std::string>& toolkit_folders() const { return toolkit_folders_; }
  /// The folders of the search path, in order, as spots with no name.
  const std::vector<Spot>& search_path() const { return search_path_; }

  /// What is there, which is then among the reads. Null for nothing.
  const File* look(const Spot& spot);
  /// Looks in `first` and then along the search path, and gives the spot that has the name.
  std::optional<Spot> search(const std::optional<Spot>& first, const std::string& name);

  const std::map<Spot, std::optional<File>>& seen() const { return seen_; }
  /// What was seen, for an entry with this product.
  cache::Reads reads(std::string_view product) const;
  /// The path that a user knows a spot by.
  std::string real_path_of(const Spot& spot) const;

 private:
  const Template::Data& data_;
  const std::vector<std::string>& toolkit_folders_;
  std::vector<Spot> search_path_;
  std::map<Spot, std::optional<File>> seen_;
};

/// Gives the toolkit's folders when a read needs them. Without one, the rule is a bundle's: the toolkit's
/// files are not checked, and their neighbours only where they are present.
using ToolkitFolders = std::function<const std::vector<std::string>&()>;

/// The first of `reads` that does not hold for this template; nothing when all do.
std::optional<cache::Difference> first_change(const Template::Data& data, const cache::Reads& reads,
                                              const ToolkitFolders& toolkit);

}  // namespace cukiln::source
