#pragma once

#include <cukiln/runtime_options.hpp>
#include <cukiln/target.hpp>
#include <cukiln/template.hpp>
#include <deque>
#include <mutex>
#include <set>

#include "cache/digest.hpp"
#include "runtime/lookup/log.hpp"
#include "runtime/lookup/recording_file.hpp"

namespace cukiln {

/// Adds what a process asks for to the manifest CUKILN_RECORD, which other processes may be adding to as
/// well. The file is always whole. A fault is a warning, never an error. Thread-safe.
class Recorder {
 public:
  /// `options` and `log` outlive it.
  Recorder(const RuntimeOptions& options, const Log& log) : options_(options), log_(log) {}

  void add(const Specialization& specialization, Target target);

 private:
  void write_pending();

  const RuntimeOptions& options_;
  const Log& log_;
  std::mutex mutex_;
  std::set<cache::Digest> seen_;
  /// Entries and their architectures that are not in the file yet; a failed write is retried with the next.
  std::deque<std::pair<std::string, std::string>> pending_;
  std::optional<RecordingFile> file_;
  bool warned_ = false;
};

}  // namespace cukiln
