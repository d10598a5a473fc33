#include "runtime/source/builtin_headers.hpp"

#include <llvm/ADT/STLExtras.h>

#include <cukiln/detail/text.hpp>
#include <cukiln/template.hpp>

namespace cukiln::source {

const SourceFiles& embedded_standard_headers();
const SourceFiles& embedded_device_headers();

namespace {

constexpr KeyedBuiltin keyed_builtins[] = {
    {"cstddef", "f13fa7b296953b8b1f66ea9eb6d7d0d2", "stddef.h"},
    {"cstdint", "ff8d261e3a8e03f9aa829c8465673fed", "stdint.h"},
    {"stddef.h", "d7fc4e1b9a875d01a2ea865d26c24e0b", ""},
    {"stdint.h", "97c442c7b5b86a82f9d8c5fcee1e3f92", ""},
    {"type_traits", "f2a4fe7bec207c12578c0e5d38742908", "cstddef"},
    {types_header, "fbb71dd311afd8e4ef9f6d625e8a20b7", ""},
};

/// libcu++ has each under the same name, or else a later release may.
constexpr const char* from_libcudacxx[] = {
    "array",     "atomic",          "barrier", "bit",         "bitset",     "chrono",   "climits",
    "complex",   "concepts",        "ctime",   "expected",    "functional", "iterator", "latch",
    "mdspan",    "memory",          "numbers", "numeric",     "optional",   "ranges",   "ratio",
    "semaphore", "source_location", "span",    "string_view", "tuple",      "utility",  "variant"};

/// The first of each pair includes the second.
constexpr std::pair<const char*, const char*> aliases[] = {
    {"cfloat", "float.h"},   {"limits.h", "climits"}, {"inttypes.h", "cstdint"}, {"cinttypes", "cstdint"},
    {"stdlib.h", "cstdlib"}, {"stdio.h", "cstdio"},   {"string.h", "cstring"},   {"memory.h", "cstring"}};

/// NVRTC declares what device code can use of these, or they are the host's alone.
constexpr const char* empty_headers[] = {"any",
                                         "assert.h",
                                         "cassert",
                                         "cctype",
                                         "cerrno",
                                         "cfenv",
                                         "charconv",
                                         "clocale",
                                         "condition_variable",
                                         "csetjmp",
                                         "csignal",
                                         "cstdarg",
                                         "cstdbool",
                                         "ctype.h",
                                         "cwchar",
                                         "cxxabi.h",
                                         "deque",
                                         "dirent.h",
                                         "dlfcn.h",
                                         "errno.h",
                                         "exception",
                                         "fcntl.h",
                                         "fenv.h",
                                         "filesystem",
                                         "format",
                                         "forward_list",
                                         "fstream",
                                         "future",
                                         "initializer_list",
                                         "iomanip",
                                         "ios",
                                         "iosfwd",
                                         "iostream",
                                         "istream",
                                         "list",
                                         "locale",
                                         "locale.h",
                                         "malloc.h",
                                         "map",
                                         "mutex",
                                         "new",
                                         "omp.h",
                                         "ostream",
                                         "pthread.h",
                                         "queue",
                                         "random",
                                         "regex",
                                         "set",
                                         "setjmp.h",
                                         "shared_mutex",
                                         "signal.h",
                                         "sstream",
                                         "stack",
                                         "stdalign.h",
                                         "stdarg.h",
                                         "stdbool.h",
                                         "stdexcept",
                                         "streambuf",
                                         "string",
                                         "strings.h",
                                         "sys/mman.h",
                                         "sys/stat.h",
                                         "sys/time.h",
                                         "system_error",
                                         "thread",
                                         "time.h",
                                         "typeindex",
                                         "typeinfo",
                                         "unistd.h",
                                         "unordered_map",
                                         "unordered_set",
                                         "valarray",
                                         "vector",
                                         "wchar.h"};

SourceFiles all_builtin_headers() {
  SourceFiles headers = embedded_standard_headers();
  headers.insert(embedded_device_headers().begin(), embedded_device_headers().end());
  for (const char* name : from_libcudacxx) {
    headers[name] =
        detail::concat("#pragma once\n#include \"cukiln/libcudacxx.h\"\n#if __has_include(<cuda/std/", name,
                       ">)\n#include <cuda/std/", name, ">\n#endif\n");
  }
  for (const auto& [name, other] : aliases)
    headers[name] = detail::concat("#pragma once\n#include \"", other, "\"\n");
  for (const char* name : empty_headers) headers[name] = "#pragma once\nnamespace std {}\n";
  return headers;
}

const SourceFiles& builtin_headers() {
  // Never destroyed: a Runtime in a static may still be compiling at exit.
  static const SourceFiles* const headers = new SourceFiles(all_builtin_headers());
  return *headers;
}

}  // namespace

TextPtr builtin_header(const std::string& name) {
  const auto found = builtin_headers().find(name);
  return found != builtin_headers().end() ? Text::of_bytes(found->second) : nullptr;
}

std::vector<std::string> builtin_header_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : builtin_headers()) names.push_back(name);
  return names;
}

const KeyedBuiltin* keyed_builtin(std::string_view name) {
  const auto* found = llvm::find_if(keyed_builtins, [&](const auto& one) { return one.name == name; });
  return found != std::end(keyed_builtins) ? found : nullptr;
}

}  // namespace cukiln::source
