// What the runtime refuses, each far above real use. docs/cache.md and deployment.md list them.
#pragma once

#include <cstddef>

namespace cukiln::limits {

constexpr std::size_t source_file_bytes = std::size_t{64} << 20;
constexpr std::size_t template_bytes = std::size_t{256} << 20;
constexpr std::size_t template_files = 10'000;
constexpr std::size_t include_directives = 200'000;
constexpr std::size_t compiler_reads = 500'000;
constexpr int include_depth = 200;
constexpr std::size_t instantiation_bytes = std::size_t{64} << 10;

constexpr std::size_t text_file_bytes = std::size_t{256} << 20;
constexpr std::size_t manifest_bytes = std::size_t{64} << 20;
constexpr int manifest_depth = 32;
constexpr std::size_t manifest_variants = 100'000;

}  // namespace cukiln::limits
