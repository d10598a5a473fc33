// What a compiler looked at, named so that it can be checked in a tree that has moved.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/digest.hpp"

namespace cukiln::cache {

/// Where a search can look. The numbers are stored.
enum class Place : std::uint8_t {
  /// The source's own folder.
  source,
  /// Headers given in memory.
  memory,
  /// One of the template's include folders.
  folder,
  builtin,
  /// One of the CUDA toolkit's folders.
  toolkit,
  absolute,
};

struct Spot {
  Place place = Place::source;
  /// Which folder, where the place has several.
  std::uint32_t position = 0;
  std::string name;

  // NOLINTNEXTLINE(modernize-use-nullptr): it sees a comparison with 0 that the compiler writes
  friend auto operator<=>(const Spot&, const Spot&) = default;
};

/// The numbers are stored.
enum class Owner : std::uint8_t {
  user,
  /// Not the toolkit's, but in a folder with its headers, which a serving host may lack.
  neighbour,
  /// The toolkit's or cuKiln's.
  toolkit,
};

struct Read {
  Spot spot;
  Owner owner = Owner::user;
  /// Empty where the compiler found nothing.
  std::optional<Digest> digest;
  /// The same for every route to one file, since `#pragma once` tells links from copies. The source is 0.
  std::uint32_t file = 0;

  friend bool operator==(const Read&, const Read&) = default;
};

/// All that the compile of one source depended on beyond its request key.
struct Reads {
  /// How many include folders the template had.
  std::uint32_t folders = 0;
  /// The source's file name where the cubin may depend on it, as through `__FILE__`; otherwise empty.
  std::string source_name;
  /// In order of spot.
  std::vector<Read> files;

  friend bool operator==(const Reads&, const Reads&) = default;
};

}  // namespace cukiln::cache
