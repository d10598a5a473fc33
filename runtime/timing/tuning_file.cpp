#include <fcntl.h>
#include <llvm/Support/FileSystem.h>
#include <unistd.h>

#include <cmath>
#include <cukiln/detail/text.hpp>
#include <cukiln/tuning.hpp>

#include "cache/output_file.hpp"
#include "runtime/runtime_state.hpp"
#include "support/files.hpp"
#include "support/json_document.hpp"

namespace cukiln {
namespace {

constexpr std::int64_t kTuningVersion = 1;

auto class_of(const TuningRecord& record) {
  return std::tie(record.operation, record.gpu, record.arch, record.shape, record.max_count);
}

class RecordReader {
 public:
  RecordReader(const JsonDocument& document, const llvm::json::Value& value, std::string place)
      : document_(&document), object_(value.getAsObject()), place_(std::move(place)) {
    if (object_ == nullptr) document.fail(place_, "expected an object");
  }

  TuningRecord read() const {
    const auto given_count = object_->getInteger("max_count");
    const auto median_us = object_->getNumber("median_us");
    const std::int64_t max_count = given_count ? *given_count : 0;
    if (max_count != count_class(max_count)) refuse("max_count", "a power of two");
    return {text("op"),
            text("gpu"),
            text("arch"),
            settings("shape"),
            max_count,
            settings("configuration"),
            median_us ? *median_us : 0};
  }

 private:
  [[noreturn]] void refuse(const char* key, const char* expected) const {
    document_->fail(place_, detail::concat("expected '", key, "' to be ", expected));
  }

  std::string text(const char* key) const {
    const auto found = object_->getString(key);
    if (!found) refuse(key, "a string");
    return found->str();
  }

  /// A person who edits the file may leave the quotes off a number.
  Settings settings(const char* key) const {
    const llvm::json::Object* members = object_->getObject(key);
    if (members == nullptr) refuse(key, "an object");
    Settings all;
    for (const auto& [name, value] : *members) {
      if (value.getAsString()) {
        all.emplace_back(name.str(), value.getAsString()->str());
      } else if (value.getAsInteger() || value.getAsBoolean()) {
        llvm::raw_string_ostream(all.emplace_back(name.str(), "").second) << value;
      } else {
        refuse(key, "an object of strings");
      }
    }
    std::ranges::sort(all);
    return all;
  }

  const JsonDocument* document_;
  const llvm::json::Object* object_;
  std::string place_;
};

std::string tuning_text(const std::vector<TuningRecord>& records) {
  const auto valid = [](const std::string& text) {
    detail::require(llvm::json::isUTF8(text), "a tuning record holds text that is not UTF-8");
    return text;
  };
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << R"({"format": "cukiln-tuning", "version": )" << kTuningVersion << R"(, "records": [)";
  for (const TuningRecord& record : records) {
    stream << (&record == records.data() ? "\n" : ",\n");
    llvm::json::OStream out(stream);
    const auto write_settings = [&](const char* key, const Settings& settings) {
      out.attributeObject(key, [&] {
        for (const auto& [name, value] : settings) out.attribute(valid(name), valid(value));
      });
    };
    out.object([&] {
      out.attribute("op", valid(record.operation));
      out.attribute("gpu", valid(record.gpu));
      out.attribute("arch", valid(record.arch));
      write_settings("shape", record.shape);
      out.attribute("max_count", record.max_count);
      write_settings("configuration", record.configuration);
      out.attribute("median_us", std::isfinite(record.median_us) ? record.median_us : 0);
    });
  }
  stream << "\n]}\n";
  return text;
}

std::vector<TuningRecord> parse_tuning(const std::string& path, const std::string& text) {
  if (llvm::StringRef(text).trim().empty()) return {};
  const JsonDocument document(path, text);
  const llvm::json::Object* root = document.root().getAsObject();
  if (root == nullptr || root->getString("format") != llvm::StringRef("cukiln-tuning")) {
    document.fail("", "not a tuning file; `cukiln tune` writes one");
  }
  if (root->getInteger("version") != kTuningVersion) {
    document.fail("version", detail::concat("this release reads version ", kTuningVersion));
  }
  const llvm::json::Array* items = root->getArray("records");
  if (items == nullptr) document.fail("", "expected 'records' to be a list");
  std::vector<TuningRecord> records;
  for (const llvm::json::Value& item : *items) {
    records.push_back(RecordReader(document, item, detail::concat("records[", records.size(), "]")).read());
  }
  return records;
}

}  // namespace

Tuning Tuning::read(const std::string& path) {
  Tuning tuning;
  tuning.records_ = parse_tuning(path, read_text_file(path, "tuning file"));
  return tuning;
}

const Tuning& Tuning::of(Runtime& runtime) {
  static constexpr char kTag = 0;
  return *static_cast<const Tuning*>(runtime.attachment(&kTag, [](Runtime& owner) -> std::shared_ptr<void> {
    const std::string path = owner.options().tuning.value_or("");
    return std::make_shared<Tuning>(path.empty() ? Tuning() : read(path));
  }));
}

void Tuning::store(const std::string& path, const TuningRecord& record) {
  const std::string file = cache::link_target(absolute_path(path));
  // Reading it below is what refuses a file of another kind.
  const cache::OutputFile output(file, {"tuning results", [](std::string_view) { return true; }, false});
  // The file is replaced by a rename, so the lock is its folder's.
  static_cast<void>(llvm::sys::fs::create_directories(parent_path(file)));
  cache::File folder =
      cache::File::open_to_lock(cache::FileSystem::real(), parent_path(file), O_RDONLY | O_DIRECTORY);
  folder.wait_for_lock(std::chrono::steady_clock::time_point::max());

  TuningRecord added = record;
  added.max_count = count_class(added.max_count);
  std::ranges::sort(added.shape);
  std::vector<TuningRecord> records =
      llvm::sys::fs::exists(file) ? read(file).records_ : std::vector<TuningRecord>{};
  std::erase_if(records, [&](const TuningRecord& other) { return class_of(other) == class_of(added); });
  records.push_back(std::move(added));
  std::ranges::sort(records, {}, class_of);
  const std::string text = tuning_text(records);
  // A record that would make the file unreadable, such as one that names a setting twice, stops here.
  parse_tuning("the new tuning record", text);
  output.write({text});
}

void Tuning::report_stale(Runtime& runtime, const TuningRecord& record, const std::string& reason) {
  runtime.state().log().write(LogLevel::warn,
                              detail::concat("a tuning result for ", record.operation,
                                             " is stale and is not used; run `cukiln tune` again: ", reason));
}

std::vector<const TuningRecord*> Tuning::records_of(std::string_view operation, Settings shape) const {
  std::ranges::sort(shape);
  std::vector<const TuningRecord*> found;
  for (const TuningRecord& record : records_) {
    if (record.operation == operation && record.shape == shape) found.push_back(&record);
  }
  return found;
}

const TuningRecord* Tuning::find(std::string_view operation, const Settings& shape, std::int64_t count,
                                 const DeviceInfo& device) const {
  for (const TuningRecord* record : records_of(operation, shape)) {
    if (record->gpu == device.name && record->max_count == count_class(count)) return record;
  }
  return nullptr;
}

}  // namespace cukiln
