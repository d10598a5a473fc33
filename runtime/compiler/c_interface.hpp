// Calling NVIDIA's compiler libraries, which are opened at run time.
#pragma once

#include <string>
#include <vector>
#include "support/shared_library.hpp"

namespace cukiln::compiler {

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

/// What a pair of functions gives, the first its size. Both return 0 for success.
template <class Handle, class GetSize, class Get>
std::string output_of(Handle handle, GetSize get_size, Get get) {
  std::size_t size = 0;
  if (get_size(handle, &size) != 0 || size == 0) return {};
  std::string output(size, '\0');
  get(handle, output.data());
  return output;
}

inline std::string up_to_terminator(const std::string& text) { return text.substr(0, text.find('\0')); }

}  // namespace cukiln::compiler
