#include "runtime/driver/mapped_words.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <sys/mman.h>

#include <mutex>
#include <set>
#include <vector>

#include "runtime/driver/api.hpp"

namespace cukiln::driver {
namespace {

constexpr std::size_t slab_words = 8192;

/// The memory is the process's own and only registered, so that the host can still read it after a context is
/// reset.
struct Slabs {
  std::mutex mutex;
  std::vector<std::uint64_t*> all;
  std::size_t words_taken = slab_words;
  /// By the context's id.
  std::set<std::pair<unsigned long long, std::uint64_t*>> mapped;
};

Slabs& slabs() {
  static auto* const instance = new Slabs;
  return *instance;
}

}  // namespace

std::uint64_t* take_mapped_words() {
  const std::lock_guard lock(slabs().mutex);
  if (slabs().words_taken == slab_words) {
    // Shared, or a fork could move the parent to a copy of the pages.
    void* memory = ::mmap(nullptr, slab_words * sizeof(std::uint64_t), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    slabs().all.push_back(static_cast<std::uint64_t*>(memory));
    slabs().words_taken = 0;
  }
  slabs().words_taken += mapped_word_count;
  return slabs().all.back() + slabs().words_taken - mapped_word_count;
}

void map_words() {
  unsigned long long context = 0;
  check(api().cuCtxGetId(nullptr, &context), "identifying the context");
  const std::lock_guard lock(slabs().mutex);
  for (std::uint64_t* slab : slabs().all) {
    if (slabs().mapped.contains({context, slab})) continue;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    api().cuThreadExchangeStreamCaptureMode(&mode);
    const auto restore = llvm::make_scope_exit([&] { api().cuThreadExchangeStreamCaptureMode(&mode); });
    const CUresult status = api().cuMemHostRegister(
        slab, slab_words * sizeof *slab, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
      check(status, "mapping the memory that kernels report faults in");
    slabs().mapped.emplace(context, slab);
  }
}

}  // namespace cukiln::driver
