#pragma once

#include <gmock/gmock.h>

#include <cukiln/runtime.hpp>
#include <mutex>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/scratch.hpp"

namespace cukiln::test {

using ::testing::HasSubstr;

constexpr const char* add_source = "template <int N> __global__ void add(int* x) { *x += N; }\n";

inline Target hopper() { return Target::parse("sm_90a"); }
inline Target ampere() { return Target::parse("sm_80"); }
inline Specialization add_kernel(int amount) {
  return Template::from_string(add_source).specialize("add", amount);
}

/// Its compile lasts for hours and takes little memory: the preprocessor reads an empty header 2^40 times.
inline Specialization endless_kernel() {
  SourceFiles headers{{"40.h", ""}};
  for (int level = 0; level < 40; ++level) {
    const std::string line = "#include \"" + std::to_string(level + 1) + ".h\"\n";
    headers[std::to_string(level) + ".h"] = line + line;
  }
  return Template::from_string(std::string("#include \"0.h\"\n") + add_source, {.headers = headers})
      .specialize("add", 0);
}

/// What `action` throws.
template <class Action>
Error error_of(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

class RuntimeTest : public ::testing::Test {
 protected:
  /// With this test's cache folder and log.
  RuntimeOptions with(RuntimeOptions options = {}) {
    if (!options.cache_dir) options.cache_dir = dir / "cache";
    options.log_sink = [this](LogLevel, std::string_view message) {
      const std::lock_guard lock(mutex_);
      log_.append(message).push_back('\n');
    };
    return options;
  }

  std::string logged() {
    const std::lock_guard lock(mutex_);
    return log_;
  }

  int stored_entries() const {
    int count = 0;
    std::error_code absent;
    for (const auto& file : std::filesystem::recursive_directory_iterator(dir / "cache", absent))
      count += file.path().extension() == ".cukiln" ? 1 : 0;
    return count;
  }

 private:
  std::mutex mutex_;
  std::string log_;

 protected:
  ScratchDir dir;
  Runtime runtime{with({.jobs = 2})};
};

}  // namespace cukiln::test
