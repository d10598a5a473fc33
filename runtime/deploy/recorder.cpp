#include "runtime/deploy/recorder.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>

#include <cukiln/detail/text.hpp>
#include <thread>

#include "cache/files.hpp"
#include "runtime/deploy/json_document.hpp"
#include "runtime/files.hpp"
#include "runtime/limits.hpp"

namespace cukiln {
namespace {

namespace json = llvm::json;

/// A lock file beside the manifest, which its holder removes. A file system without locks gets none.
cache::File lock_recording(const std::string& path, std::chrono::milliseconds timeout) {
  cache::FileSystem& files = cache::FileSystem::real();
  const auto deadline = std::chrono::steady_clock::now() +
                        std::max<std::chrono::milliseconds>(timeout, std::chrono::seconds(1));
  while (true) {
    cache::File file = cache::File::open_or_create(files, path, 0666);
    const cache::LockState state = file.try_lock();
    struct stat named {};
    const bool still_named = files.lstat(path, named) == 0 && named.st_ino == file.status().st_ino;
    if (state != cache::LockState::busy && still_named) return file;
    if (std::chrono::steady_clock::now() >= deadline)
      detail::fail(ErrorCode::timeout, "another process holds ", path);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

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

/// A sweep is a field that is one value or a list of them.
bool sweep_has(const json::Value& sweep, const json::Value& item) {
  return sweep == item || (sweep.getAsArray() != nullptr && llvm::is_contained(*sweep.getAsArray(), item));
}

/// Returns whether that changed it.
bool add_to_sweep(json::Value& sweep, const json::Value& item) {
  if (sweep_has(sweep, item)) return false;
  if (sweep.getAsArray() == nullptr) sweep = json::Array{json::Value(sweep)};
  sweep.getAsArray()->push_back(item);
  return true;
}

/// The entry that differs from `entry` in its kernels at most.
json::Object* find_sibling(json::Array& kernels, const json::Object& entry) {
  for (json::Value& item : kernels) {
    json::Object* known = item.getAsObject();
    const auto matches = [&](const auto& field) {
      const json::Value* other = known->get(field.first);
      return other != nullptr && (field.first == json::ObjectKey("kernel") || *other == field.second);
    };
    if (known != nullptr && known->size() == entry.size() && llvm::all_of(entry, matches)) return known;
  }
  return nullptr;
}

/// Returns whether the manifest changed. Once it has several architectures each new entry names its own,
/// since what one GPU asked for may not compile for another.
bool add_entry(json::Object& manifest, json::Object entry, const std::string& target) {
  json::Array& kernels = *manifest.getArray("kernels");
  json::Value& archs = manifest.try_emplace("archs", json::Array()).first->second;
  if (const json::Value before = archs; add_to_sweep(archs, target) && before != json::Array()) {
    for (json::Value& item : kernels) {
      if (json::Object* known = item.getAsObject()) known->try_emplace("archs", before);
    }
  }
  const json::Value* kernel = entry.get("kernel");
  json::Object* sibling = find_sibling(kernels, entry);
  if (sibling != nullptr && (kernel == nullptr || sweep_has(*sibling->get("kernel"), *kernel))) return false;
  if (archs.getAsArray() != nullptr && archs.getAsArray()->size() > 1) {
    entry["archs"] = json::Array{target};
    sibling = find_sibling(kernels, entry);
  }
  if (sibling == nullptr) {
    kernels.push_back(std::move(entry));
    return true;
  }
  // The kernels of one template share an entry, so that its text is there once.
  return entry.get("kernel") != nullptr && add_to_sweep(*sibling->get("kernel"), *entry.get("kernel"));
}

/// One entry a line, which suits diff and grep.
std::string manifest_text(json::Object manifest) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  const json::Array kernels = std::move(*manifest.getArray("kernels"));
  manifest.erase("kernels");
  stream << json::Value(std::move(manifest));
  text.back() = ',';
  stream << "\n \"kernels\":[";
  for (const json::Value& entry : kernels) stream << (&entry == kernels.data() ? "\n  " : ",\n  ") << entry;
  stream << "\n]}\n";
  return text;
}

json::Object read_recording(const std::string& path) {
  const std::string text =
      llvm::sys::fs::exists(path) ? read_bytes(path, limits::manifest_bytes, "manifest") : "";
  if (llvm::StringRef(text).trim().empty()) return json::Object{{"kernels", json::Array()}};
  const JsonDocument document(path, text);
  const json::Object* root = document.root().getAsObject();
  if (root == nullptr || root->getArray("kernels") == nullptr)
    document.fail("", "not a manifest, so it is left alone");
  return *root;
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
    pending_.clear();
  } catch (const Error& error) {
    const bool first = !std::exchange(warned_, true);
    lock.unlock();
    log_.write(first ? LogLevel::warn : LogLevel::debug,
               detail::concat("cannot record to CUKILN_RECORD: ", error.what()));
  }
}

void Recorder::write_pending() {
  cache::FileSystem& files = cache::FileSystem::real();
  const std::string folder = parent_path(*options_.record);
  llvm::sys::fs::create_directories(folder);
  const std::string linked = real_path(*options_.record);
  const std::string path = linked.empty() ? *options_.record : linked;
  if (!linked.empty() && !llvm::sys::fs::is_regular_file(path))
    detail::fail(ErrorCode::io, path, " is not a regular file");
  const cache::File lock = lock_recording(path + ".lock", *options_.lock_timeout);
  const auto unlock = llvm::make_scope_exit([&] { files.unlink(lock.path()); });

  json::Object manifest = read_recording(path);
  bool changed = false;
  for (const auto& [text, target] : pending_) {
    llvm::Expected<json::Value> entry = json::parse(text);
    if (!entry || entry->getAsObject() == nullptr) {
      llvm::consumeError(entry.takeError());
      log_.write(LogLevel::warn, "a manifest entry is not a JSON object, and is not recorded: " + text);
      continue;
    }
    make_relative(*entry->getAsObject(), folder);
    changed |= add_entry(manifest, std::move(*entry->getAsObject()), target);
  }
  if (!changed) return;
  const std::string text = manifest_text(std::move(manifest));
  if (text.size() > limits::manifest_bytes) {
    detail::fail(ErrorCode::limit_exceeded, path, " would pass the limit of ", limits::manifest_bytes >> 20,
                 " MiB");
  }
  struct stat old {};
  cache::replace_file(files, path, {text},
                      files.stat(path, old) == 0 ? std::optional(old.st_mode & 0777) : std::nullopt);
}

}  // namespace cukiln
