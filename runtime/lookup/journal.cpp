#include "runtime/lookup/journal.hpp"

#include <llvm/ADT/ScopeExit.h>

#include <cukiln/detail/text.hpp>

namespace cukiln {

using detail::concat;

void Journal::hit(const Request& request, OnMiss on_miss, const cache::Found& found) {
  count(found.origin);
  if (log_.wants(LogLevel::debug))
    log_.write(LogLevel::debug, concat(name_of(found.origin), " hit: ", request.label()));
  dump(request, [&](const compiler::Dump& folder) {
    folder.write_entry(found.entry);
    const auto write_sources = [&](const source::View& view) { folder.write_sources(view); };
    // Entries keep no PTX and no header.
    if (on_miss == OnMiss::compile && !folder.has("ptx") && !request.needs_link())
      return folder.write("ptx", compiler_.compile(request, true, write_sources).ptx);
    const std::vector<std::string> no_toolkit;
    source::View view(request.data(), no_toolkit);
    for (const cache::Read& read :
         found.entry.reads.empty() ? std::vector<cache::Read>() : found.entry.reads.front().files)
      view.look(read.spot);
    write_sources(view);
  });
}

void Journal::linked(const Request& request, const cache::Entry& entry) {
  dump(request, [&](const compiler::Dump& folder) { folder.write_entry(entry); });
}

cache::Entry Journal::compile(const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const auto time = llvm::make_scope_exit(
      [&] { compile_ns_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(); });
  try {
    compiler::Compiled compiled =
        compiler_.compile(request, !options_.dump_dir->empty(), [&](const source::View& view) {
          dump(request, [&](const compiler::Dump& folder) { folder.write_sources(view); });
        });
    count(Origin::compiled);
    dump(request, [&](const compiler::Dump& folder) {
      folder.write_entry(compiled.entry);
      folder.write("ptx", compiled.ptx);
    });
    if (!compiled.entry.vouched)
      log_.write(LogLevel::warn, request.label() + " is not cached: what its compiler read is not certain");
    return std::move(compiled.entry);
  } catch (const Error& error) {
    ++compile_failures_;
    dump(request, [&](const compiler::Dump& folder) { folder.write("log", error.log()); });
    throw;
  }
}

void Journal::dump(const Request& request, const std::function<void(const compiler::Dump&)>& write) {
  if (options_.dump_dir->empty()) return;
  try {
    write(compiler::Dump(*options_.dump_dir, request));
  } catch (const Error& error) {
    log_.write(dump_failed_.exchange(true) ? LogLevel::debug : LogLevel::warn,
               concat("the dump of ", request.label(), " is incomplete: ", error.what()));
  }
}

void Journal::report_miss(const Request& request, OnMiss policy, const std::string& what) {
  ++frozen_misses_;
  const std::string entry = request.specialization.manifest_entry();
  // A template given as a string has all its text in its entry.
  constexpr std::size_t max_quoted_bytes = 1000;
  const std::string advice = entry.size() <= max_quoted_bytes ? "its manifest entry is " + entry
                                                              : "CUKILN_RECORD writes its manifest entry";
  if (policy == OnMiss::warn) {
    log_.write(LogLevel::warn, concat("frozen, but ", what, " ", request.label(), "; ", advice));
    return;
  }
  throw Error(ErrorCode::frozen,
              concat("the runtime is frozen, which forbids ", what, " ", request.label(), "; ", advice), {},
              entry);
}

void Journal::add_counters(Counters& totals) const {
  totals.compiles += served_[static_cast<int>(Origin::compiled)];
  totals.disk_hits += served_[static_cast<int>(Origin::disk)];
  totals.bundle_hits += served_[static_cast<int>(Origin::bundle)];
  totals.remote_hits += served_[static_cast<int>(Origin::remote)];
  totals.compile_failures += compile_failures_;
  totals.compile_ns += compile_ns_;
  totals.frozen_misses += frozen_misses_;
}

}  // namespace cukiln
