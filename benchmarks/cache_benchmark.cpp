// How the disk cache and its tool scale. Needs no GPU, and 1 GB in TMPDIR for a while.
#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <algorithm>

#include "benchmarks/measure.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/scratch.hpp"

namespace {

using namespace cukiln;
using benchmark::median_seconds;
using benchmark::Work;

// That of a small real kernel.
constexpr std::size_t cubin_bytes = 4400;

struct FilledCache {
  explicit FilledCache(int entries) : count(entries) {
    const cache::Folder folder = test::folder_at(dir.path());
    for (int number = 0; number < count; ++number)
      test::plant(folder, test::sample_entry(number, cubin_bytes));
  }

  /// Hits that go round the first `keys` entries.
  Work hits(int keys) {
    return [this, keys](int round) { cache.find(test::sample_key(round % keys)).value(); };
  }

  int count;
  test::ScratchDir dir;
  cache::Cache cache{{.dir = dir.path()}};
};

/// Runs `cukiln cache ...`, and keeps the most memory that it has held.
Work cache_command(const FilledCache& filled, const std::vector<llvm::StringRef>& words, double& peak_mb) {
  return [&filled, words, &peak_mb](int) {
    std::vector<std::string> command{benchmark::tool(), "cache"};
    command.insert(command.end(), words.begin(), words.end());
    command.insert(command.end(), {"--dir", filled.dir.path()});
    peak_mb = std::max(peak_mb, benchmark::run_program(command));
  };
}

void report_hits(FilledCache& few, FilledCache& many) {
  for (const int keys : {few.count, many.count}) {
    const auto times = median_seconds(20'000, {few.hits(few.count), many.hits(keys)});
    std::printf("hit among %d: %.2f us; among %d, on %s keys: %.2f us; ratio %.2f (target <= 1.2)\n",
                few.count, times[0] * 1e6, many.count, keys == few.count ? "as many" : "ever new",
                times[1] * 1e6, times[1] / times[0]);
  }
}

void report_commands(const FilledCache& tenth, const FilledCache& many) {
  const std::vector<llvm::StringRef> commands[] = {
      {"ls"}, {"ls", "--json"}, {"stats"}, {"prune", "--dry-run", "--max-size=0"}};
  for (const auto& words : commands) {
    double peak_mb = 0;
    const auto times =
        median_seconds(3, {cache_command(tenth, words, peak_mb), cache_command(many, words, peak_mb)});
    std::printf("%s: %.3f s at %d entries, %.3f s at %d; ratio %.1f (linear is 10); %.0f MB (target < 200)\n",
                llvm::join(words, " ").c_str(), times[0], tenth.count, times[1], many.count,
                times[1] / times[0], peak_mb);
  }
}

void report_verify(const FilledCache& many) {
  const Work read_all = [&](int) {
    std::vector<char> buffer(std::size_t{1} << 16);
    for (const auto& item : std::filesystem::recursive_directory_iterator(many.dir.path())) {
      const int fd = ::open(item.path().c_str(), O_RDONLY);
      while (::read(fd, buffer.data(), buffer.size()) > 0) continue;
      ::close(fd);
    }
  };
  double peak_mb = 0;
  const auto times = median_seconds(3, {read_all, cache_command(many, {"verify"}, peak_mb)});
  std::printf("reading %d files: %.3f s; verify: %.3f s; speed %.2f of reading (target >= 0.5)\n", many.count,
              times[0], times[1], times[0] / times[1]);
}

void report_real_prune(const FilledCache& tenth, const FilledCache& many) {
  double peak_mb = 0;
  const std::vector<llvm::StringRef> words{"prune", "--max-size=0"};
  const auto times =
      median_seconds(1, {cache_command(tenth, words, peak_mb), cache_command(many, words, peak_mb)});
  std::printf(
      "prune of everything: %.3f s at %d entries, %.3f s at %d; ratio %.1f (linear is 10); %.0f MB (target < "
      "200)\n",
      times[0], tenth.count, times[1], many.count, times[1] / times[0], peak_mb);
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  FilledCache few(100);
  const FilledCache tenth(10'000);
  FilledCache many(100'000);
  // Write-back must not run beside the timings.
  ::sync();
  report_hits(few, many);
  report_commands(tenth, many);
  report_verify(many);
  report_real_prune(tenth, many);
}
