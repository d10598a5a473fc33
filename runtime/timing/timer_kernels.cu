// The timer's own kernels: a one-thread probe, a read that evicts L2, and the copy that serves as a ceiling.
#include <cstdint>

__device__ std::uint64_t global_ns() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// The host's side is `Reading` in rig.hpp.
struct Reading {
  std::uint64_t start_ns, elapsed_ns, cycles;
};

/// Spins for `duration_ns` and counts the SM's cycles meanwhile.
__global__ void cukiln_timer_probe(Reading* reading, std::uint64_t duration_ns) {
  // The global timer moves in steps of up to a microsecond, so both ends are put on a step.
  const std::uint64_t before = global_ns();
  std::uint64_t start = before;
  while (start == before) start = global_ns();
  const long long first_cycle = clock64();
  std::uint64_t now = start;
  while (now - start < duration_ns) now = global_ns();
  if (reading != nullptr)
    *reading = {start, now - start, static_cast<std::uint64_t>(clock64() - first_cycle)};
}

__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// The buffer holds zeros, so the store never happens; it keeps the load alive.
__global__ void cukiln_timer_read(uint4* zeros, std::int64_t count) {
  if (thread_index() >= count) return;
  const uint4 value = zeros[thread_index()];
  if ((value.x | value.y | value.z | value.w) != 0) zeros[thread_index()] = {};
}

__global__ void cukiln_timer_copy(uint4* __restrict__ to, const uint4* __restrict__ from,
                                  std::int64_t count) {
  if (thread_index() < count) to[thread_index()] = from[thread_index()];
}

/// Constant data draws less power, and can move faster, than real data.
__global__ void cukiln_timer_scramble(uint4* words, std::int64_t count) {
  if (thread_index() >= count) return;
  auto state = static_cast<std::uint32_t>(thread_index());
  const auto next = [&state] { return state = (state ^ state >> 15) * 0x2C1B3C6DU + 0x9E3779B9U; };
  words[thread_index()] = {next(), next(), next(), next()};
}
