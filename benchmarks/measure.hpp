// Timing host work and whole programs.
#pragma once

#include <llvm/Support/Program.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace cukiln::benchmark {

using Work = std::function<void(int round)>;

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Each one's median, in seconds. They take turns, so that a busy machine slows all alike.
inline std::vector<double> median_seconds(int rounds, const std::vector<Work>& rivals) {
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
  medians.reserve(samples.size());
  for (const std::vector<double>& times : samples) medians.push_back(median(times));
  return medians;
}

inline std::string this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }
inline std::string tool() { return std::filesystem::path(this_program()).replace_filename("cukiln"); }

/// Runs a program, whose output goes to a file or nowhere. Returns the peak memory in MB of the largest among
/// it and its children.
inline double run_program(const std::vector<std::string>& command, llvm::StringRef output = "") {
  const std::vector<llvm::StringRef> words(command.begin(), command.end());
  const pid_t child = llvm::sys::ExecuteNoWait(words.front(), words, {}, {{}, output, output}).Pid;
  int status = -1;
  rusage usage{};
  if (child == 0 || ::wait4(child, &status, 0, &usage) != child || status != 0)
    throw std::runtime_error(command.front() + " " + command.at(1) + " failed");
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

}  // namespace cukiln::benchmark
