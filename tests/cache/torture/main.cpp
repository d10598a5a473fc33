// Sixteen processes read, write, prune and repair one folder while they are killed and their file calls fail.
// It fails on a wrong cubin, on a damaged file under an entry's name at any moment, and on a hang.
//
// The seed fixes each process's choices and faults; how the processes interleave is up to the scheduler.
#include <fcntl.h>
#include <llvm/Support/CommandLine.h>

#include <array>

#include "cache/maintenance.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"
#include "tests/cache/support/faulty_files.hpp"

namespace {

using namespace cukiln;
using namespace std::chrono_literals;
namespace cl = llvm::cl;

enum class Defence { none, checksum, atomic_publish };

cl::opt<int> wanted_kills("kills", cl::desc("Stop after this many processes were killed"), cl::init(1000));
cl::opt<unsigned> seed("seed", cl::desc("Seeds every process"), cl::init(1));
cl::opt<std::string> given_dir("dir", cl::desc("An empty folder to use, such as one on NFS"));
cl::opt<Defence> removed("without", cl::desc("Take a defence out, to see the run fail"),
                         cl::init(Defence::none),
                         cl::values(clEnumValN(Defence::checksum, "checksum", "any checksum passes"),
                                    clEnumValN(Defence::atomic_publish, "atomic-publish",
                                               "write entries in place")));

constexpr int process_count = 16;
constexpr unsigned key_count = 48;
constexpr std::size_t cubin_bytes = 8000;
constexpr std::uint64_t size_limit = 32 * cubin_bytes;

struct Board {
  std::atomic<bool> stop;
  std::atomic<std::uint64_t> requests, compiles, faults, wrong_cubins, damaged_entries;
};

/// Fails one call in fifty, garbles one read in fifty, and kills its process inside one call in a thousand.
class HostileFiles final : public test::FaultyFiles {
 public:
  HostileFiles(std::mt19937& random, Board& board)
      : FaultyFiles([&random, &board](auto, auto&) {
          constexpr int causes[] = {EIO, ENOSPC, ESTALE, ENOLCK, EINTR, EACCES};
          if (random() % 1000 == 0 && !board.stop) ::raise(SIGKILL);
          return random() % 50 == 0 ? (++board.faults, causes[random() % std::size(causes)]) : 0;
        }),
        random_(random) {}

  ssize_t pread(int fd, char* data, std::size_t size, off_t offset) override {
    ssize_t count = FaultyFiles::pread(fd, data, size, offset);
    if (count > 0 && random_() % 50 == 0) data[random_() % count] ^= 1;
    if (removed == Defence::checksum && count > static_cast<ssize_t>(cubin_bytes)) {
      std::string bytes(data, count);
      cache::seal(bytes);
      bytes.copy(data, count);
    }
    return count;
  }

  int open(Path path, int flags, mode_t mode) override {
    if (!writes_in_place(path)) return FaultyFiles::open(path, flags, mode);
    return FaultyFiles::open(path.substr(0, path.rfind(".cukiln.")) + ".cukiln", (flags & ~O_EXCL) | O_TRUNC,
                             mode);
  }

  int rename(Path from, Path to) override {
    return writes_in_place(from) ? 0 : FaultyFiles::rename(from, to);
  }

 private:
  static bool writes_in_place(Path path) {
    return removed == Defence::atomic_publish && path.ends_with(cache::temporary_suffix);
  }

  std::mt19937& random_;
};

void request_a_kernel(cache::Cache& cache, int rank, unsigned number, Board& board) {
  cache::Entry entry = cache
                           .find_or_compile(test::sample_key(number),
                                            [&] {
                                              ++board.compiles;
                                              return test::sample_entry(number, cubin_bytes, rank);
                                            })
                           .entry;
  ++board.requests;
  board.wrong_cubins +=
      entry.cubin != test::sample_entry(number, cubin_bytes, entry.resources.registers).cubin;
}

bool work(const std::string& dir, int rank, unsigned life, Board& board) {
  std::seed_seq seeds{seed.getValue(), life};
  std::mt19937 random(seeds);
  HostileFiles files(random, board);
  // A lock that is never released must show as a hang.
  cache::Cache cache({.dir = dir, .max_bytes = size_limit, .lock_timeout = 24h, .files = &files});
  while (!board.stop) {
    unsigned choice = random() % 100;
    unsigned number = random() % key_count;
    if (choice < 80) {
      request_a_kernel(cache, rank, number, board);
    } else if (choice < 97) {
      auto file =
          read_entry_file(test::folder_at(dir), test::sample_key(number), cache::ReadPurpose::inspection);
      board.damaged_entries += file.state == cache::EntryState::damaged;
    } else {
      try {
        cache::Folder folder = cache::Folder::create(files, dir);
        if (choice == 97) prune(folder, {.max_bytes = random() % size_limit, .temporary_age = 1s});
        if (choice == 98) verify(folder, /*repair=*/true);
        if (choice == 99) clear(folder);
      } catch (const Error&) {
        // The tool would report this and exit 1; the folder must be none the worse.
      }
    }
  }
  return true;
}

/// Empty when all went well.
std::string torture(const std::string& dir, Board& board, int& kills) {
  std::array<std::optional<test::Child>, process_count> workers;
  std::mt19937 random(seed);
  unsigned lives = 0;
  auto failure = [&]() -> std::string {
    return board.wrong_cubins != 0 ? "wrong cubin" : board.damaged_entries != 0 ? "damaged entry" : "";
  };

  while (kills < wanted_kills && failure().empty()) {
    for (int rank = 0; rank < process_count; ++rank) {
      auto& worker = workers[rank];
      if (worker && !worker->has_ended()) continue;
      if (worker && !worker->was_killed()) return "a process crashed or threw";
      kills += worker.has_value();
      worker.emplace([&, life = ++lives] { return work(dir, rank, life, board); });
    }
    std::uint64_t before = board.requests;
    if (!test::eventually([&] { return board.requests > before + 2 || workers[0]->has_ended(); }))
      return "hang";
    if (random() % 8 == 0) workers[random() % process_count]->signal(SIGKILL);
  }

  board.stop = true;
  for (auto& worker : workers) {
    if (worker && !test::eventually([&] { return worker->has_ended(); })) return "hang";
  }
  board.damaged_entries += verify(test::folder_at(dir), false).damage.size();
  clear(test::folder_at(dir));
  if (!failure().empty()) return failure();
  return test::files_under(dir).empty() ? "" : "clear left files behind";
}

}  // namespace

int main(int argc, char** argv) {
  cl::ParseCommandLineOptions(argc, argv, "Tortures one cache folder\n");
  test::ScratchDir scratch;
  std::string dir = given_dir.empty() ? scratch.path() : given_dir.getValue();
  if (!test::files_under(test::folder_at(dir).path()).empty()) {
    std::fprintf(stderr, "%s is not empty\n", dir.c_str());
    return 2;
  }
  test::Shared<Board> board;
  int kills = 0;
  std::string failure = torture(dir, *board, kills);
  std::printf("seed %u: %d kills, %lu injected faults, %lu requests, %lu compiles\n%s%s\n", seed.getValue(),
              kills, board->faults.load(), board->requests.load(), board->compiles.load(),
              failure.empty() ? "passed" : "FAILED: ", failure.c_str());
  return failure.empty() ? 0 : 1;
}
