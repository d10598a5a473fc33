#include "runtime/tiers.hpp"

#include <llvm/ADT/ScopeExit.h>

#include <cukiln/detail/text.hpp>

namespace cukiln {

using detail::concat;

Tiers::Tiers(const RuntimeOptions& options, const Log& log)
    : options_(options),
      log_(log),
      cache_(
          {.dir = *options.cache_dir,
           .max_bytes = *options.cache_max_bytes,
           .lock_timeout = *options.lock_timeout,
           .bundles = *options.bundles,
           .remote = *options.remote,
           .remote_key = *options.remote_key,
           .on_fault = [&log](const std::string& message,
                              bool first) { log.write(first ? LogLevel::warn : LogLevel::debug, message); }}),
      compiler_(options) {}

cache::Found Tiers::obtain(const Request& request, OnMiss on_miss) {
  if (on_miss == OnMiss::fail) {
    std::optional<cache::Found> found = find(request, on_miss);
    if (!found) report_miss(request, on_miss, "compiling");
    return std::move(*found);
  }
  if (std::optional<cache::Found> found = find_in_bundles(request))
    return counted(request, on_miss, std::move(*found));
  return build(request, on_miss);
}

std::optional<cache::Found> Tiers::find(const Request& request, OnMiss on_miss) {
  if (std::optional<cache::Found> found = find_in_bundles(request))
    return counted(request, on_miss, std::move(*found));
  return find_built(request, on_miss);
}

cache::Found Tiers::build(const Request& request, OnMiss on_miss) {
  if (request.is_given()) return {compiler_.compile(request, false).entry, Origin::given};
  const auto stop_if_cancelled = [&] {
    if (cancelled_)
      throw Error(ErrorCode::cancelled, "the runtime was destroyed before it had " + request.label());
  };
  stop_if_cancelled();
  return counted(request, on_miss,
                 cache_.find_or_compile(
                     compiler_.identify(request).key, [&] { return compile(request, on_miss); },
                     stop_if_cancelled, accept_for(request, false)));
}

std::optional<cache::Digest> Tiers::artifact_key_of(const Request& request) {
  try {
    return compiler_.identify(request).key;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::nvrtc_missing) throw;
    return std::nullopt;
  }
}

std::optional<cache::Found> Tiers::find_built(const Request& request, OnMiss on_miss) {
  if (request.is_given()) return build(request, on_miss);
  const std::optional<cache::Digest> key = artifact_key_of(request);
  std::optional<cache::Found> found = key ? cache_.find(*key, accept_for(request, false)) : std::nullopt;
  if (!found) return std::nullopt;
  return counted(request, on_miss, std::move(*found));
}

bool Tiers::is_built(const Request& request) {
  const std::optional<cache::Digest> key = artifact_key_of(request);
  return key && cache_.find(*key, accept_for(request, false));
}

bool Tiers::can_build(const Request& request) {
  return artifact_key_of(request) && compiler_.knows(request.data(), request.target);
}

std::optional<cache::Found> Tiers::find_in_bundles(const Request& request) {
  if (options_.bundles->empty()) return std::nullopt;
  if (auto found = cache_.find_in_bundles(request.key, accept_for(request, true))) return found;
  const std::optional<cache::Digest> earlier = request.format1_key();
  return earlier ? cache_.find_in_bundles(*earlier, accept_for(request, true)) : std::nullopt;
}

bool Tiers::serves(const Request& request, const cache::Entry& entry, bool is_bundled) {
  if (entry.format == 1) return request.fits_format1_cubin(entry.cubin);
  const std::optional<cache::Difference> change = compiler_.first_change(request, entry.reads, is_bundled);
  if (change && log_.wants(LogLevel::info))
    log_.write(LogLevel::info, concat("entry ", entry.key.hex(), " does not serve ", request.label(), ": ",
                                      change->describe()));
  return !change;
}

cache::Accept Tiers::accept_for(const Request& request, bool is_bundled) {
  return
      [this, &request, is_bundled](const cache::Entry& entry) { return serves(request, entry, is_bundled); };
}

void Tiers::seed_fleet(const Request& request, const cache::Entry& entry) {
  cache_.seed_fleet(compiler_.identify(request).key, entry, accept_for(request, false));
}

cache::Found Tiers::counted(const Request& request, OnMiss on_miss, cache::Found found) {
  if (found.origin == Origin::compiled) return found;
  ++served_[static_cast<int>(found.origin)];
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
  return found;
}

cache::Entry Tiers::link(const Request& request) {
  std::vector<cache::Entry> objects;
  for (std::size_t unit = 0; unit < request.units(); ++unit)
    objects.push_back(build(request.object(unit), OnMiss::compile).entry);
  cache::Entry entry = compiler_.link(request, std::move(objects));
  dump(request, [&](const compiler::Dump& folder) { folder.write_entry(entry); });
  return entry;
}

cache::Entry Tiers::compile(const Request& request, OnMiss on_miss) {
  if (on_miss == OnMiss::warn) report_miss(request, on_miss, "compiling");
  if (log_.wants(LogLevel::info)) {
    log_.write(LogLevel::info, concat("compiling ", request.label(), ": ",
                                      cache_.explain_miss(compiler_.identify(request).inputs)));
  }
  if (request.needs_link()) return link(request);

  const auto start = std::chrono::steady_clock::now();
  const auto time = llvm::make_scope_exit(
      [&] { compile_ns_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(); });
  try {
    compiler::Compiled compiled =
        compiler_.compile(request, !options_.dump_dir->empty(), [&](const source::View& view) {
          dump(request, [&](const compiler::Dump& folder) { folder.write_sources(view); });
        });
    ++served_[static_cast<int>(Origin::compiled)];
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

void Tiers::dump(const Request& request, const std::function<void(const compiler::Dump&)>& write) {
  if (options_.dump_dir->empty()) return;
  try {
    write(compiler::Dump(*options_.dump_dir, request));
  } catch (const Error& error) {
    log_.write(dump_failed_.exchange(true) ? LogLevel::debug : LogLevel::warn,
               concat("the dump of ", request.label(), " is incomplete: ", error.what()));
  }
}

void Tiers::report_miss(const Request& request, OnMiss policy, const std::string& what) {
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

void Tiers::add_counters(Counters& totals) const {
  cache_.add_counters(totals);
  totals.compiles += served_[static_cast<int>(Origin::compiled)];
  totals.disk_hits += served_[static_cast<int>(Origin::disk)];
  totals.bundle_hits += served_[static_cast<int>(Origin::bundle)];
  totals.remote_hits += served_[static_cast<int>(Origin::remote)];
  totals.compile_failures += compile_failures_;
  totals.compile_ns += compile_ns_;
  totals.frozen_misses += frozen_misses_;
}

void Tiers::cancel() {
  cancelled_ = true;
  compiler_.cancel();
}

}  // namespace cukiln
