#include "runtime/lookup/resolver.hpp"

#include <llvm/ADT/STLExtras.h>
#include <unistd.h>

#include "support/futures.hpp"

#include "runtime/lookup/binaries.hpp"

namespace cukiln {
namespace {

constexpr int lookup_threads = 2;

std::uint64_t next_outcome_number() {
  static std::atomic<std::uint64_t> count{0};
  return ++count;
}

}  // namespace

Resolver::Resolver(const RuntimeOptions& options)
    : owner_(::getpid()),
      log_(options),
      tiers_(options, log_),
      recorder_(options, log_),
      compiles_(*options.jobs),
      lookups_(lookup_threads) {}

Resolver::~Resolver() {
  tiers_.cancel();
  // Each queue is looked at twice, since a last task of one can start the other.
  while (lookups_.drain() || compiles_.drain() || lookups_.drain()) {
  }
}

std::shared_ptr<Resolver::Outcome> Resolver::outcome_of(const cache::Found& found) {
  auto outcome = std::make_shared<Outcome>(Outcome{next_outcome_number(), binaries_of(found)});
  if (found.entry.vouched) outcome->reads = found.entry.reads;
  outcome->is_format1 = found.entry.format == 1;
  return outcome;
}

bool Resolver::serves(const Request& request, const Outcome& outcome) {
  const Template::Data& data = request.data();
  std::unique_lock lock(data.verdicts_mutex);
  if (const auto known = data.verdicts.find(outcome.number); known != data.verdicts.end())
    return known->second;
  lock.unlock();
  const bool is_bundled = !outcome.failure && outcome.binaries.front()->origin == Origin::bundle;
  const bool verdict =
      outcome.is_format1
          ? request.format1_key() && request.fits_format1_cubin(outcome.binaries.front()->cubin)
          : outcome.reads && !tiers_.compiler().first_change(request, *outcome.reads, is_bundled);
  lock.lock();
  return data.verdicts.emplace(outcome.number, verdict).first->second;
}

Resolver::OutcomePtr Resolver::recall(const Request& request, std::unique_lock<std::mutex>& lock) {
  const auto first_that_serves = [&](const cache::Digest& key) -> OutcomePtr {
    for (std::size_t at = 0; slots_.contains(key) && at < slots_[key].outcomes.size(); ++at) {
      OutcomePtr outcome = slots_[key].outcomes[at];
      // Checking reads files.
      lock.unlock();
      if (serves(request, *outcome)) return outcome;
      lock.lock();
    }
    return nullptr;
  };
  if (OutcomePtr outcome = first_that_serves(request.key)) return outcome;
  const std::optional<cache::Digest> earlier = has_format1_ ? request.format1_key() : std::nullopt;
  if (!earlier) return nullptr;
  OutcomePtr outcome = first_that_serves(*earlier);
  return outcome ? outcome : first_that_serves(request.key);
}

void Resolver::answer(Waiter& waiter, const Outcome& outcome) {
  if (outcome.failure) return waiter.promise.set_exception(outcome.failure);
  const auto wanted = llvm::find_if(outcome.binaries, [&](const BinaryPtr& binary) {
    return binary->instantiation == waiter.request.specialization.instantiation();
  });
  waiter.promise.set_value(wanted != outcome.binaries.end() ? *wanted : outcome.binaries.front());
}

bool Resolver::join(WaiterPtr& waiter, bool may_share) {
  const Request& request = waiter->request;
  std::unique_lock lock(mutex_);
  if (const OutcomePtr outcome = recall(request, lock)) {
    ++memory_hits_;
    answer(*waiter, *outcome);
    return false;
  }
  std::vector<WaiterPtr>& waiters = slots_[request.key].waiters;
  const auto same = llvm::find_if(waiters, [&](const WaiterPtr& other) {
    return &other->request.data() == &request.data() && other->request.name() == request.name();
  });
  if (may_share && same != waiters.end()) {
    ++memory_hits_;
    waiter = *same;
    return false;
  }
  waiters.push_back(waiter);
  return waiters.size() == 1;
}

void Resolver::keep(const Request& request, const OutcomePtr& outcome) {
  {
    const std::lock_guard lock(request.data().verdicts_mutex);
    request.data().verdicts[outcome->number] = true;
  }
  const std::lock_guard lock(mutex_);
  slots_[request.key].outcomes.push_back(outcome);
}

bool Resolver::resolve(const WaiterPtr& waiter, const std::function<std::optional<cache::Found>()>& obtain) {
  const Request& request = waiter->request;
  std::shared_ptr<Outcome> outcome;
  try {
    const std::optional<cache::Found> found = obtain();
    if (!found) return false;
    outcome = outcome_of(*found);
    keep(request, outcome);
  } catch (const compiler::SourceError& error) {
    // Remembered, so that a caller who retries compiles no more.
    outcome =
        std::make_shared<Outcome>(Outcome{next_outcome_number(), {}, std::make_exception_ptr(Error(error))});
    if (error.reads && !request.needs_link()) outcome->reads = {*error.reads};
    keep(request, outcome);
  } catch (...) {
    outcome = std::make_shared<Outcome>(Outcome{.failure = std::current_exception()});
  }
  std::unique_lock lock(mutex_);
  std::vector<WaiterPtr> waiters = std::exchange(slots_[request.key].waiters, {});
  lock.unlock();
  answer(*waiter, *outcome);
  for (WaiterPtr& other : llvm::drop_begin(waiters)) {
    // A time-out, say, is not tried again for each of those who waited for it.
    if (outcome->number == 0 && other->on_miss == waiter->on_miss && !request.data().scan.is_open) {
      answer(*other, *outcome);
    } else if (join(other, false)) {
      start(other);
    }
  }
  return true;
}

void Resolver::start(const WaiterPtr& waiter) {
  lookups_.add([this, waiter] {
    const auto obtain = [this, waiter] {
      resolve(waiter, [&] { return tiers_.obtain(waiter->request, waiter->on_miss); });
    };
    if (waiter->on_miss == OnMiss::fail) return obtain();
    if (resolve(waiter, [&] { return tiers_.find(waiter->request, waiter->on_miss); })) return;
    try {
      compiles_.add(obtain);
    } catch (const std::bad_alloc&) {
      obtain();
    }
  });
}

BinaryPtr Resolver::get(const Request& request, OnMiss on_miss) {
  auto waiter = std::make_shared<Waiter>(request, on_miss);
  if (join(waiter, true)) resolve(waiter, [&] { return tiers_.obtain(request, on_miss); });
  return detail::value_of(waiter->future);
}

std::shared_future<BinaryPtr> Resolver::get_async(const Request& request, OnMiss on_miss) {
  auto waiter = std::make_shared<Waiter>(request, on_miss);
  if (join(waiter, true)) start(waiter);
  return waiter->future;
}

bool Resolver::is_in_memory(const Request& request, bool only_bundled) {
  std::unique_lock lock(mutex_);
  const OutcomePtr outcome = recall(request, lock);
  return outcome && !outcome->failure &&
         (!only_bundled || outcome->binaries.front()->origin == Origin::bundle);
}

std::vector<BinaryPtr> Resolver::adopt(const cache::Found& found) {
  const OutcomePtr outcome = outcome_of(found);
  has_format1_ = has_format1_ || outcome->is_format1;
  const std::lock_guard lock(mutex_);
  std::vector<OutcomePtr>& known = slots_[found.entry.request_key].outcomes;
  const auto same = llvm::find_if(known, [&](const OutcomePtr& other) {
    return !other->failure && other->reads == outcome->reads &&
           other->binaries.front()->origin == Origin::bundle;
  });
  if (same != known.end()) return (*same)->binaries;
  tiers_.journal().count(found.origin);
  return known.emplace_back(outcome)->binaries;
}

void Resolver::add_counters(Counters& totals) const {
  tiers_.add_counters(totals);
  totals.memory_hits += memory_hits_;
}

}  // namespace cukiln
