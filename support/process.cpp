#include "support/process.hpp"

#include <fcntl.h>
#include <llvm/Support/ErrorHandling.h>
#include <unistd.h>

#include <atomic>
#include <new>

namespace cukiln {

void prepare_process() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) != -1) continue;
    const int fd = ::open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    if (fd > STDERR_FILENO) ::close(fd);
  }
  static std::atomic<bool> installed{false};
  if (!installed.exchange(true))
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

}  // namespace cukiln
