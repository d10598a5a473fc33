// Sizes, ages and names as people write and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace cukiln {

/// "4096", "500M", "1.5GB" (powers of 1000) or "2Gi", "2GiB" (powers of 1024), in either case. Throws
/// invalid_argument, naming `setting`.
std::uint64_t parse_size(std::string_view text, std::string_view setting);

/// "90s", "15m", "12h", "30d" or "2w"; a bare number is seconds. Throws as parse_size does.
std::chrono::seconds parse_age(std::string_view text, std::string_view setting);

/// Such as "12.3 kB".
std::string format_size(std::uint64_t bytes);
/// Such as "3h", rounded down.
std::string format_age(std::chrono::seconds age);

/// `text` with control characters and bytes that are not UTF-8 as \xNN, so that it cannot drive a terminal.
std::string printable(std::string_view text);

}  // namespace cukiln
