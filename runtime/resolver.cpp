#include "runtime/resolver.hpp"

#include <unistd.h>

#include <cukiln/detail/futures.hpp>

namespace cukiln {
namespace {

constexpr int lookup_threads = 2;

BinaryPtr to_binary(cache::Found found) {
  cache::Entry& entry = found.entry;
  return std::make_shared<const Binary>(Binary{.target = Target::parse(entry.inputs.target),
                                               .origin = found.origin,
                                               .key = entry.key.hex(),
                                               .request_key = entry.request_key.hex(),
                                               .instantiation = std::move(entry.inputs.instantiation),
                                               .symbol = std::move(entry.symbol),
                                               .cubin = std::move(entry.cubin),
                                               .resources = std::move(entry.resources),
                                               .cuda_version = entry.cuda_version,
                                               .log = std::move(entry.log)});
}

/// Whether the same request would fail the same way again, so that a caller who retries compiles no more.
bool is_lasting(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == ErrorCode::unknown_kernel || error.code() == ErrorCode::unsupported_target ||
           (error.code() == ErrorCode::compile_failed &&
            error.log().find("NVRTC_ERROR") == std::string::npos);
  } catch (...) {
    return false;
  }
}

}  // namespace

Resolver::Resolver(const RuntimeOptions& options)
    : owner_(::getpid()),
      log_(options),
      tiers_(options, log_),
      recorder_(options, log_),
      compiles_(*options.jobs),
      lookups_(lookup_threads) {}

Resolver::~Resolver() { tiers_.cancel(); }

std::pair<std::shared_future<BinaryPtr>, Resolver::Promise> Resolver::join(const Request& request) {
  const std::lock_guard lock(mutex_);
  if (const auto found = binaries_.find(request.key); found != binaries_.end()) {
    ++memory_hits_;
    return {found->second, nullptr};
  }
  Promise promise = std::make_shared<std::promise<BinaryPtr>>();
  return {binaries_[request.key] = promise->get_future().share(), promise};
}

BinaryPtr Resolver::get(const Request& request, OnMiss on_miss) {
  const auto [future, promise] = join(request);
  if (promise) fulfil(request, on_miss, *promise);
  return detail::value_of(future);
}

std::shared_future<BinaryPtr> Resolver::get_async(const Request& request, OnMiss on_miss) {
  auto joined = join(request);
  if (!joined.second) return joined.first;
  lookups_.add([this, request, on_miss, promise = joined.second] {
    if (on_miss == OnMiss::fail) return fulfil(request, on_miss, *promise);
    try {
      if (std::optional<cache::Found> found = tiers_.find(request, on_miss)) {
        promise->set_value(to_binary(std::move(*found)));
      } else {
        compiles_.add([this, request, on_miss, promise] { fulfil(request, on_miss, *promise); });
      }
    } catch (...) {
      reject(request, *promise);
    }
  });
  return joined.first;
}

void Resolver::fulfil(const Request& request, OnMiss on_miss, std::promise<BinaryPtr>& promise) {
  try {
    promise.set_value(to_binary(tiers_.obtain(request, on_miss)));
  } catch (...) {
    reject(request, promise);
  }
}

void Resolver::reject(const Request& request, std::promise<BinaryPtr>& promise) {
  if (!is_lasting(std::current_exception())) {
    const std::lock_guard lock(mutex_);
    binaries_.erase(request.key);
  }
  promise.set_exception(std::current_exception());
}

BinaryPtr Resolver::adopt(cache::Found found) {
  const cache::Digest key = found.entry.request_key;
  const Origin origin = found.origin;
  std::promise<BinaryPtr> ready;
  ready.set_value(to_binary(std::move(found)));
  std::unique_lock lock(mutex_);
  const auto [kept, is_new] = binaries_.emplace(key, ready.get_future());
  const std::shared_future<BinaryPtr> future = kept->second;
  lock.unlock();
  if (is_new) tiers_.count_hit(origin);
  return detail::value_of(future);
}

void Resolver::add_counters(Counters& totals) const {
  tiers_.add_counters(totals);
  totals.memory_hits += memory_hits_;
}

}  // namespace cukiln
