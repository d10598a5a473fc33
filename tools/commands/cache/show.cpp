#include <llvm/ADT/StringExtras.h>

#include "tools/commands/cache/common.hpp"

namespace cukiln::cli {
namespace {

cache::StoredFile entry_with_prefix(const std::optional<cache::Folder>& folder, const std::string& dir,
                                    const std::string& prefix) {
  std::vector<cache::StoredFile> matches;
  const auto match = [&](const cache::StoredFile& file, const std::string&) {
    if (file.kind == cache::FileKind::entry && file.key.hex().starts_with(prefix)) matches.push_back(file);
  };
  if (folder) folder->scan(match, prefix.substr(0, 2));
  detail::require(!matches.empty(), "no entry in ", dir, " has a key that starts with ", prefix);
  if (matches.size() > 1) {
    detail::fail(ErrorCode::invalid_argument, "the prefix ", prefix, " is ambiguous: ", matches.size(),
                 " keys start with it, such as ", matches[0].key.hex(), " and ", matches[1].key.hex());
  }
  return matches.front();
}

json::Object entry_json(const cache::Entry& entry, const cache::StoredFile& file, const std::string& path) {
  json::Array sources;
  for (const cache::Part& part : entry.inputs.parts) {
    sources.push_back(json::Object{{"name", json_text(part.name)}, {"digest", part.digest.hex()}});
  }
  json::Array reads;
  for (const cache::Reads& unit : entry.reads) {
    for (const cache::Read& read : unit.files) {
      constexpr const char* places[] = {"source", "memory", "folder", "builtin", "toolkit", "absolute"};
      reads.push_back(json::Object{{"place", places[static_cast<int>(read.spot.place)]},
                                   {"position", read.spot.position},
                                   {"name", json_text(read.spot.name)},
                                   {"digest", read.digest ? json::Value(read.digest->hex()) : nullptr}});
    }
  }
  return json::Object{{"format", entry.format},
                      {"reads", std::move(reads)},
                      {"key", entry.key.hex()},
                      {"request_key", entry.request_key.hex()},
                      {"path", json_text(path)},
                      {"bytes", json_count(file.bytes)},
                      {"last_used", cache::Clock::to_time_t(file.modified)},
                      {"kernel", json_text(entry.inputs.instantiation)},
                      {"symbol", json_text(entry.symbol)},
                      {"arch", json_text(entry.inputs.target)},
                      {"nvrtc", json_text(entry.inputs.compiler)},
                      {"toolkit", json_text(entry.inputs.toolkit)},
                      {"options", json_texts(entry.inputs.options)},
                      {"sources", std::move(sources)},
                      {"resources", to_json(entry.resources)},
                      {"cubin_bytes", json_count(entry.cubin.size())},
                      {"log", json_text(entry.log)}};
}

void print_entry(const cache::Entry& entry, const std::string& path) {
  using detail::concat;
  const KernelResources& used = entry.resources;
  std::vector<std::string> parameters;
  parameters.reserve(used.parameter_bytes.size());
  for (const std::uint32_t bytes : used.parameter_bytes) parameters.push_back(concat(bytes, " B"));

  Table table;
  table.add({"kernel", entry.inputs.instantiation});
  table.add({"symbol", entry.symbol});
  table.add({"arch", entry.inputs.target});
  table.add({"key", entry.key.hex()});
  table.add({"request key", entry.request_key.hex()});
  table.add({"file", path});
  table.add({"compiler", entry.inputs.compiler});
  if (!entry.inputs.toolkit.empty()) table.add({"toolkit headers", entry.inputs.toolkit});
  table.add({"options", llvm::join(entry.inputs.options, " ")});
  for (const cache::Part& part : entry.inputs.parts) {
    table.add({&part == entry.inputs.parts.data() ? "source" : "header",
               concat(part.digest.hex(), "  ", part.name)});
  }
  for (const cache::CompiledKernel& kernel : entry.further_kernels)
    table.add({"compiled with", kernel.instantiation});
  for (const cache::Reads& unit : entry.reads) {
    const auto found = llvm::count_if(unit.files, [](const cache::Read& read) { return read.digest; });
    table.add({"compiler read",
               concat(found, " headers, and found nothing in ", std::ssize(unit.files) - found, " places")});
  }
  table.add({"cubin", format_size(entry.cubin.size())});
  table.add({"registers", concat(used.registers)});
  table.add({"shared memory", concat(used.static_shared_bytes, " B static")});
  table.add({"stack", concat(used.stack_bytes, " B")});
  table.add({"spills", concat(used.spill_store_bytes, " B stored, ", used.spill_load_bytes, " B loaded")});
  if (used.max_threads != 0) table.add({"launch bounds", concat(used.max_threads, " threads")});
  table.add({"parameters", parameters.empty() ? "none" : llvm::join(parameters, ", ")});
  table.print();
  if (!entry.log.empty()) print_line("\n" + entry.log);
}

int run_cache_show(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  const std::string& key = arguments.required("KEY", "", "A key in hex, or the start of one");
  const std::string& output = arguments.text("-o,--output", "FILE", "Write the cubin to this file");
  arguments.parse();
  if (key.empty() || !llvm::all_of(key, llvm::isHexDigit)) {
    throw UsageError("KEY is '" + key + "'; expected a key in hex, or the start of one");
  }

  const std::optional<cache::Folder> folder = where.open();
  const cache::StoredFile file = entry_with_prefix(folder, where.dir(), llvm::StringRef(key).lower());
  const std::string path = folder.value().entry_path(file.key);
  const cache::EntryFile read = read_entry_file(*folder, file.key, cache::ReadPurpose::inspection);
  if (read.state == cache::EntryState::newer_format) {
    detail::fail(ErrorCode::invalid_file, path, " has a newer format; this release reads up to format ",
                 cache::entry_format);
  }
  if (read.state != cache::EntryState::good) {
    throw Error(ErrorCode::invalid_file,
                read.problem.empty() ? path + " has just been removed" : read.problem);
  }

  if (!output.empty()) cache::OutputFile(output, compiled_code, {path}).write({read.entry.cubin});
  arguments.json() ? print_json(entry_json(read.entry, file, path)) : print_entry(read.entry, path);
  return exit_success;
}

const Command cache_show_command("cache show", "Show one entry, given its key or the start of it",
                                 run_cache_show);

}  // namespace
}  // namespace cukiln::cli
