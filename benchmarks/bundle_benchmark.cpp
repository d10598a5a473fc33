// Whether opening a bundle and finding one kernel depends on its size. Needs neither NVRTC nor a GPU.
#include <malloc.h>

#include "benchmarks/measure.hpp"
#include "cache/bundle.hpp"
#include "testing/rigs/sample_entries.hpp"
#include "testing/rigs/scratch.hpp"

int main() {
  using namespace cukiln;
  // That of a small real kernel.
  constexpr std::size_t cubin_bytes = 4400;
  const test::ScratchDir dir;
  std::vector<benchmark::Work> lookups;
  std::vector<std::size_t> heap_bytes;
  for (const int count : {100, 10'000}) {
    const std::string path = dir / std::to_string(count + 1'000'000);
    cache::BundleWriter writer;
    for (int number = 0; number < count; ++number) writer.add(test::sample_entry(number, cubin_bytes));
    writer.write(path);
    lookups.emplace_back(
        [=](int round) { cache::Bundle::open(path).find(test::sample_request_key(round % count)).value(); });

    const auto in_use = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
    const std::size_t before = in_use();
    const cache::Bundle bundle = cache::Bundle::open(path);
    const auto entry = bundle.find(test::sample_request_key(1));
    heap_bytes.push_back(in_use() - before);
  }
  const auto times = benchmark::median_seconds(10'000, lookups);
  std::printf(
      "open a bundle and find one of 100: %.2f us, %zu B held; of 10000: %.2f us, %zu B held; ratio %.2f "
      "(target <= 2)\n",
      times[0] * 1e6, heap_bytes[0], times[1] * 1e6, heap_bytes[1], times[1] / times[0]);
}
