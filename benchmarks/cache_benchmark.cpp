// How the disk cache, its tool and bundles scale. Needs no GPU, and 1 GB in TMPDIR for a while.
#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "cache/bundle.hpp"
#include "tests/cache/support/client.hpp"
#include "tests/support/scratch.hpp"

namespace {

using namespace cukiln;
using Work = std::function<void(int round)>;

// That of a small real kernel.
constexpr std::size_t cubin_bytes = 4400;

/// Each one's median, in seconds. They take turns, so that a busy machine slows all alike.
std::vector<double> median_seconds(int rounds, const std::vector<Work>& rivals) {
  std::vector<std::vector<double>> samples(rivals.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t rival = 0; rival < rivals.size(); ++rival) {
      const auto start = std::chrono::steady_clock::now();
      rivals[rival](round);
      samples[rival].push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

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
    const std::string tool =
        llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable("", nullptr)).str() + "/cukiln";
    std::vector<llvm::StringRef> command{tool, "cache"};
    command.insert(command.end(), words.begin(), words.end());
    command.insert(command.end(), {"--dir", filled.dir.path()});
    const pid_t child = llvm::sys::ExecuteNoWait(tool, command, {}, {{}, llvm::StringRef(), {}}).Pid;
    int status = -1;
    rusage usage{};
    if (child == 0 || ::wait4(child, &status, 0, &usage) != child || status != 0)
      throw std::runtime_error(tool + " failed");
    peak_mb = std::max(peak_mb, static_cast<double>(usage.ru_maxrss) * 1024 / 1e6);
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

void report_bundles() {
  const test::ScratchDir dir;
  std::vector<Work> lookups;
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
  const auto times = median_seconds(10'000, lookups);
  std::printf(
      "open a bundle and find one of 100: %.2f us, %zu B held; of 10000: %.2f us, %zu B held; ratio %.2f "
      "(target <= 2)\n",
      times[0] * 1e6, heap_bytes[0], times[1] * 1e6, heap_bytes[1], times[1] / times[0]);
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
  // Last, since a child's peak memory starts from its parent's.
  report_bundles();
}
