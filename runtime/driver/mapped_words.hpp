// Host memory that every GPU can write. It is never freed, so it outlives any graph that holds its address.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cukiln::driver {

/// Zeroed, on 32 bytes. `map_words` must follow before a kernel gets them.
std::uint64_t* take_mapped_words();
constexpr std::size_t mapped_word_count = 4;

/// Registers all that were taken, and room for more, with the current context. Safe during a capture.
void map_words();

}  // namespace cukiln::driver
