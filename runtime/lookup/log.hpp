#pragma once

#include <cukiln/runtime_options.hpp>
#include <memory>
#include <string_view>

namespace spdlog {
class logger;
}

namespace cukiln {

/// One runtime's log. It is in no registry, so a host that uses spdlog itself never sees it. Thread-safe.
class Log {
 public:
  explicit Log(const RuntimeOptions& options);

  bool wants(LogLevel level) const { return level >= level_; }
  void write(LogLevel level, std::string_view message) const;

 private:
  LogLevel level_;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace cukiln
