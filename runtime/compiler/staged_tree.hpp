// For a compiler that opens its files itself: nvcc, or an NVRTC whose calls cannot be hooked.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "runtime/source/view.hpp"

namespace cukiln::compiler {

/// A temporary folder in which each place of a view is a link to the real one, or to files from memory.
/// What the compiler read is worked out afterwards, from the search order. Methods throw io.
class StagedTree {
 public:
  /// Where the places are, below `folder`.
  static constexpr const char* root = "cukiln";

  explicit StagedTree(source::View& view);
  StagedTree(const StagedTree&) = delete;
  StagedTree& operator=(const StagedTree&) = delete;
  ~StagedTree();

  /// Writes the files and links.
  void fill();

  const std::string& folder() const { return folder_; }
  /// Relative to `folder`, in the order of the search.
  const std::vector<std::string>& include_folders() const { return include_folders_; }

  /// Adds a file that the compiler says it read to the view's reads, with every spot where its includes can
  /// look.
  void note_read(const std::string& path);
  /// The same for every file that the source may reach, where the compiler says nothing.
  void note_all_reachable();

  /// Whether the view's reads are sure to be all that mattered, and none changed meanwhile. Throws io if the
  /// compiler saw other contents than the template holds.
  bool can_vouch() const;

 private:
  void link(const std::string& name, const std::string& target, bool is_searched = true);
  /// The spots that its includes may name and that hold a file.
  std::vector<source::Spot> probe_includes(const source::Spot& includer);

  source::View& view_;
  std::string folder_;
  std::vector<std::string> include_folders_;
  timespec made_{};
  bool saw_all_ = true;
};

}  // namespace cukiln::compiler
