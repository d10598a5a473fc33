#include "runtime/source/text.hpp"

#include <pthread.h>

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <map>

#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln::source {
namespace {

class TextPool {
 public:
  static TextPool& instance() {
    // Never destroyed: a Runtime in a static may still be compiling at exit.
    static TextPool* const pool = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      ::pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new TextPool;
    }();
    return *pool;
  }

  TextPtr share(std::string bytes) {
    const cache::Digest digest = cache::Digest::of(bytes);
    const std::lock_guard lock(mutex_);
    if (texts_.size() >= sweep_at_) {
      std::erase_if(texts_, [](const auto& one) { return one.second.expired(); });
      sweep_at_ = 2 * texts_.size() + first_sweep;
    }
    std::weak_ptr<const Text>& known = texts_[digest];
    TextPtr text = known.lock();
    if (!text) known = text = std::make_shared<const Text>(std::move(bytes), digest);
    return text;
  }

 private:
  static constexpr std::size_t first_sweep = 1024;

  std::mutex mutex_;
  std::map<cache::Digest, std::weak_ptr<const Text>> texts_;
  std::size_t sweep_at_ = first_sweep;
};

}  // namespace

TextPtr Text::of_source(std::string bytes, const std::string& path) {
  if (bytes.size() > limits::source_file_bytes) {
    detail::fail(ErrorCode::limit_exceeded, "'", path, "' is over the limit of ", limits::source_file_bytes,
                 " bytes in one file");
  }
  bytes = as_utf8(std::move(bytes));
  detail::require(bytes.find('\0') == std::string::npos, "'", path,
                  "' holds a zero byte; expected CUDA C++ text");
  // NVRTC ends a line only at a line feed, so one comment would hide the rest of such a file.
  if (bytes.find('\n') == std::string::npos) std::replace(bytes.begin(), bytes.end(), '\r', '\n');
  return of_bytes(std::move(bytes));
}

TextPtr Text::of_bytes(std::string bytes) { return TextPool::instance().share(std::move(bytes)); }

const std::vector<Include>& Text::includes() const {
  std::call_once(scanned_, [&] { includes_ = scan_includes(bytes); });
  return includes_;
}

}  // namespace cukiln::source
