#pragma once

#include <cukiln/error.hpp>
#include <future>

namespace cukiln::detail {

/// `future.get()`, but a failure is the caller's own. A shared future throws one object to all its callers,
/// so a handler that moved from it would empty it for the rest.
template <class Result>
const Result& value_of(const std::shared_future<Result>& future) {
  try {
    return future.get();
  } catch (const Error& shared) {
    // The copy constructor would still share the message between threads.
    throw Error(shared.code(), shared.what(), shared.log(), shared.manifest_entry());
  }
}

}  // namespace cukiln::detail
