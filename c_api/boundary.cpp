#include "boundary.hpp"

#include <cukiln/version.hpp>
#include <optional>

namespace cukiln::c_api {
namespace {

static_assert(CUKILN_ERROR_FROZEN == static_cast<int>(ErrorCode::frozen));
static_assert(CUKILN_ERROR_DEVICE_FAULT == static_cast<int>(ErrorCode::device_fault));

struct LastFailure {
  std::optional<Error> error;
  /// Stands in when there is no failure yet, or no memory to describe it.
  const char* message = "";
};

thread_local LastFailure last_failure;

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return {ErrorCode::internal, error.what()};
  } catch (...) {
    return {ErrorCode::internal, "an unknown exception"};
  }
}

}  // namespace

cukiln_status record_failure() noexcept {
  try {
    return static_cast<cukiln_status>(last_failure.error.emplace(current_error()).code());
  } catch (const std::bad_alloc&) {
    last_failure = {std::nullopt, "the host is out of memory"};
    return CUKILN_ERROR_OUT_OF_MEMORY;
  }
}

std::vector<std::string> read_list(const char* const* list) {
  std::vector<std::string> strings;
  while (list != nullptr && *list != nullptr) strings.emplace_back(*list++);
  return strings;
}

extern "C" {

CUKILN_API const char* cukiln_status_name(cukiln_status status) {
  if (status < CUKILN_OK || status > CUKILN_ERROR_DEVICE_FAULT) return "unknown";
  return status == CUKILN_OK ? "ok" : name_of(static_cast<ErrorCode>(status));
}

CUKILN_API const char* cukiln_error_message() {
  return last_failure.error ? last_failure.error->what() : last_failure.message;
}

CUKILN_API const char* cukiln_error_log() {
  return last_failure.error ? last_failure.error->log().c_str() : "";
}

CUKILN_API const char* cukiln_error_manifest_entry() {
  return last_failure.error ? last_failure.error->manifest_entry().c_str() : "";
}

CUKILN_API const char* cukiln_version() { return CUKILN_VERSION; }

}  // extern "C"
}  // namespace cukiln::c_api
