#include "runtime/tiers.hpp"

#include <llvm/ADT/ScopeExit.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/dump.hpp"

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
  std::optional<cache::Found> found = cache_.find_in_bundles(request.key);
  if (!found) {
    const auto stop_if_cancelled = [&] {
      if (cancelled_)
        throw Error(ErrorCode::cancelled, "the runtime was destroyed before it had " + request.label());
    };
    stop_if_cancelled();
    found = cache_.find_or_compile(
        compiler_.identify(request).key, [&] { return compile(request, on_miss); }, stop_if_cancelled);
  }
  return counted(request, on_miss, std::move(*found));
}

std::optional<cache::Found> Tiers::find(const Request& request, OnMiss on_miss) {
  std::optional<cache::Found> found = cache_.find_in_bundles(request.key);
  try {
    if (!found) found = cache_.find(compiler_.identify(request).key);
  } catch (const Error& error) {
    // Without NVRTC there is no artifact key, and so nothing beyond the bundles.
    if (error.code() != ErrorCode::nvrtc_missing) throw;
  }
  if (!found) return std::nullopt;
  return counted(request, on_miss, std::move(*found));
}

cache::Found Tiers::counted(const Request& request, OnMiss on_miss, cache::Found found) {
  if (found.origin == Origin::compiled) return found;
  ++served_[static_cast<int>(found.origin)];
  if (log_.wants(LogLevel::debug))
    log_.write(LogLevel::debug, concat(name_of(found.origin), " hit: ", request.label()));
  dump(request, &found.entry, nullptr, on_miss == OnMiss::compile);
  return found;
}

cache::Entry Tiers::compile(const Request& request, OnMiss on_miss) {
  if (on_miss == OnMiss::warn) report_miss(request, on_miss, "compiling");
  if (log_.wants(LogLevel::info)) {
    log_.write(LogLevel::info, concat("compiling ", request.label(), ": ",
                                      cache_.explain_miss(compiler_.identify(request).inputs)));
  }
  dump(request, nullptr, nullptr);
  const auto start = std::chrono::steady_clock::now();
  const auto time = llvm::make_scope_exit(
      [&] { compile_ns_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(); });
  try {
    compiler::Compiled compiled = compiler_.compile(request, !options_.dump_dir->empty());
    ++served_[static_cast<int>(Origin::compiled)];
    dump(request, &compiled.entry, &compiled.ptx);
    return std::move(compiled.entry);
  } catch (const Error& error) {
    ++compile_failures_;
    const cache::Entry failed{.log = error.log()};
    dump(request, &failed, nullptr);
    throw;
  }
}

void Tiers::dump(const Request& request, const cache::Entry* entry, const std::string* ptx,
                 bool may_compile) {
  if (options_.dump_dir->empty()) return;
  try {
    const compiler::Dump folder(*options_.dump_dir, request);
    folder.write_sources();
    if (entry != nullptr) folder.write("log", entry->log);
    if (entry == nullptr || entry->cubin.empty()) return;
    folder.write("cubin", entry->cubin);
    if (ptx != nullptr) {
      folder.write("ptx", *ptx);
    } else if (may_compile && !folder.has("ptx")) {
      // Entries keep no PTX.
      folder.write("ptx", compiler_.compile(request, true).ptx);
    }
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
