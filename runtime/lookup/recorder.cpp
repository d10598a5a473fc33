#include "runtime/lookup/recorder.hpp"

#include <llvm/Support/FileSystem.h>

#include <cukiln/detail/text.hpp>

#include "support/files.hpp"

namespace cukiln {
namespace {

namespace json = llvm::json;

/// Paths below the manifest's folder become relative, so that the two can be moved together.
void make_relative(json::Object& entry, const std::string& folder) {
  const auto shorten = [&](json::Value& value) {
    llvm::StringRef path = value.getAsString() ? *value.getAsString() : "";
    if (path == folder) {
      value = ".";
    } else if (path.consume_front(join_path(folder, ""))) {
      value = path.str();
    }
  };
  if (json::Value* source = entry.get("source")) shorten(*source);
  if (json::Array* dirs = entry.getArray("include_dirs")) llvm::for_each(*dirs, shorten);
  if (json::Array* link = entry.getArray("link")) {
    for (json::Value& other : *link) make_relative(*other.getAsObject(), folder);
  }
}

}  // namespace

void Recorder::add(const Specialization& specialization, Target target) {
  std::string entry = specialization.manifest_entry();
  const cache::Digest digest = cache::Hasher().add(entry).add(target.name()).finish();
  std::unique_lock lock(mutex_);
  if (!seen_.insert(digest).second) return;
  pending_.emplace_back(std::move(entry), target.name());
  try {
    write_pending();
  } catch (const Error& error) {
    file_.reset();
    const bool first = !std::exchange(warned_, true);
    lock.unlock();
    log_.write(first ? LogLevel::warn : LogLevel::debug,
               detail::concat("cannot record to CUKILN_RECORD: ", error.what()));
  }
}

void Recorder::write_pending() {
  const std::string folder = parent_path(*options_.record);
  if (!file_) {
    llvm::sys::fs::create_directories(folder);
    file_.emplace();
  }
  for (; !pending_.empty(); pending_.pop_front()) {
    const auto& [text, target] = pending_.front();
    llvm::Expected<json::Value> entry = json::parse(text);
    if (!entry || entry->getAsObject() == nullptr) {
      llvm::consumeError(entry.takeError());
      log_.write(LogLevel::warn, "a manifest entry is not a JSON object, and is not recorded: " + text);
      continue;
    }
    make_relative(*entry->getAsObject(), folder);
    file_->add(*options_.record, std::move(*entry->getAsObject()), target, *options_.lock_timeout);
  }
}

}  // namespace cukiln
