#include "runtime/lookup/log.hpp"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include "support/text.hpp"

namespace cukiln {
namespace {

spdlog::level::level_enum spdlog_level(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(level);
}
static_assert(static_cast<int>(LogLevel::trace) == SPDLOG_LEVEL_TRACE &&
              static_cast<int>(LogLevel::error) == SPDLOG_LEVEL_ERROR);

/// Takes no lock, so the host's function may call back into the runtime.
class HostSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit HostSink(std::function<void(LogLevel, std::string_view)> receive) : receive_(std::move(receive)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    receive_(static_cast<LogLevel>(message.level), {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  std::function<void(LogLevel, std::string_view)> receive_;
};

/// spdlog's own sink for standard error shares one mutex across the process, which a fork can leave locked.
class StandardErrorSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    std::fwrite(line.data(), 1, line.size(), stderr);
  }
  void flush_() override { std::fflush(stderr); }
};

}  // namespace

Log::Log(const RuntimeOptions& options) : level_(options.log_level.value_or(LogLevel::warn)) {
  spdlog::sink_ptr sink;
  if (options.log_sink) {
    sink = std::make_shared<HostSink>(options.log_sink);
  } else {
    sink = std::make_shared<StandardErrorSink>();
    sink->set_pattern("[%n %P] %l: %v");
  }
  logger_ = std::make_shared<spdlog::logger>("cukiln", std::move(sink));
  logger_->set_level(spdlog::level::trace);
}

void Log::write(LogLevel level, std::string_view message) const {
  if (!wants(level)) return;
  const std::string text = printable(message);
  logger_->log(spdlog::source_loc{}, spdlog_level(level), spdlog::string_view_t(text));
}

}  // namespace cukiln
