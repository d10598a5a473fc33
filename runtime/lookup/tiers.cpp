#include "runtime/lookup/tiers.hpp"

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
      compiler_(options),
      journal_(options, log, compiler_) {}

std::optional<cache::Found> Tiers::search(const Request& request, OnMiss on_miss, Reach reach) {
  cache::Query query = reach.bundles ? bundle_query(request) : cache::Query();
  if (!request.is_given() && reach.compiler) {
    query.poll = [&] {
      if (cancelled_)
        throw Error(ErrorCode::cancelled, "the runtime was destroyed before it had " + request.label());
    };
    query.key = [&] { return query.poll(), compiler_.identify(request).key; };
    query.compile = [&] { return compile(request, on_miss); };
  } else if (!request.is_given()) {
    query.key = [&] { return artifact_key_of(request); };
  }
  query.accept = accept_for(request, false);
  std::optional<cache::Found> found = cache_.search(query);
  if (found && found->origin != Origin::compiled) journal_.hit(request, on_miss, *found);
  if (!found && request.is_given())
    return cache::Found{compiler_.compile(request, false).entry, Origin::given};
  return found;
}

cache::Found Tiers::obtain(const Request& request, OnMiss on_miss) {
  std::optional<cache::Found> found =
      search(request, on_miss, {.bundles = true, .compiler = on_miss != OnMiss::fail});
  if (!found) journal_.report_miss(request, on_miss, "compiling");
  return std::move(found).value();
}

std::optional<cache::Digest> Tiers::artifact_key_of(const Request& request) {
  try {
    return compiler_.identify(request).key;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::nvrtc_missing) throw;
    return std::nullopt;
  }
}

bool Tiers::is_built(const Request& request) {
  const std::optional<cache::Digest> key = artifact_key_of(request);
  return key && cache_.find(*key, accept_for(request, false));
}

bool Tiers::can_build(const Request& request) {
  return artifact_key_of(request) && compiler_.knows(request.data(), request.target);
}

cache::Query Tiers::bundle_query(const Request& request) {
  if (options_.bundles->empty()) return {};
  return {.bundle_keys = {[&] { return request.key; }, [&] { return request.format1_key(); }},
          .accept_bundled = accept_for(request, true)};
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

cache::Entry Tiers::compile(const Request& request, OnMiss on_miss) {
  if (on_miss == OnMiss::warn) journal_.report_miss(request, on_miss, "compiling");
  if (log_.wants(LogLevel::info)) {
    log_.write(LogLevel::info, concat("compiling ", request.label(), ": ",
                                      cache_.explain_miss(compiler_.identify(request).inputs)));
  }
  if (!request.needs_link()) return journal_.compile(request);
  std::vector<cache::Entry> objects;
  for (std::size_t unit = 0; unit < request.units(); ++unit)
    objects.push_back(build(request.object(unit), OnMiss::compile).entry);
  cache::Entry entry = compiler_.link(request, std::move(objects));
  journal_.linked(request, entry);
  return entry;
}

void Tiers::add_counters(Counters& totals) const {
  cache_.add_counters(totals);
  journal_.add_counters(totals);
}

void Tiers::cancel() {
  cancelled_ = true;
  compiler_.cancel();
}

}  // namespace cukiln
