#include "runtime/driver/api.hpp"

#include <cukiln/detail/text.hpp>
#include <cukiln/device.hpp>
#include <optional>
#include "support/shared_library.hpp"

namespace cukiln::driver {
namespace {

using detail::concat;

// Context-independent loading (cuLibrary*) arrived in CUDA 12.0.
constexpr int kOldestDriver = 12000;

struct DriverLibrary {
  SharedLibrary file{"libcuda.so.1"};
  int version = 0;
};

// Never destroyed, like the table below: kernels in statics call the driver while the process exits.
const DriverLibrary& driver_library() {
  static const auto* const library = [] {
    auto* opened = new DriverLibrary;
    if (auto* get_version = opened->file.symbol<decltype(::cuDriverGetVersion)>("cuDriverGetVersion"))
      get_version(&opened->version);
    return opened;
  }();
  return *library;
}

std::string describe_status(const Api& table, CUresult status) {
  const char* name = "unknown error";
  const char* meaning = "no description";
  // NVIDIA's stub library fails these calls too.
  if (table.cuGetErrorName(status, &name) != CUDA_SUCCESS ||
      table.cuGetErrorString(status, &meaning) != CUDA_SUCCESS) {
    return concat("driver error ", static_cast<int>(status));
  }
  return concat(name, " (", meaning, ")");
}

Api start_driver() {
  const DriverLibrary& library = driver_library();
  if (!library.file) {
    detail::fail(ErrorCode::no_gpu, "no NVIDIA driver was found (", library.file.failure(),
                 "); launching needs one, and a container needs its GPUs passed in");
  }
  if (library.version > 0 && library.version < kOldestDriver) {
    detail::fail(ErrorCode::driver_too_old, "the driver supports CUDA ", cuda_version_text(library.version),
                 "; cuKiln needs ", cuda_version_text(kOldestDriver), " or later");
  }
  Api table;
#define CUKILN_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define CUKILN_RESOLVE(name) table.name = reinterpret_cast<decltype(table.name)>(symbol(CUKILN_QUOTE(name)));
  CUKILN_DRIVER_FUNCTIONS(CUKILN_RESOLVE)
  CUKILN_RESOLVE(cuStreamGetCaptureInfo_v2)
  if (library.file.symbol("cuStreamGetGreenCtx") != nullptr) {
    CUKILN_RESOLVE(cuStreamGetGreenCtx)
    CUKILN_RESOLVE(cuGreenCtxGetDevResource)
  }
#undef CUKILN_RESOLVE
#undef CUKILN_QUOTE
  const CUresult status = table.cuInit(0);
  if (status == CUDA_ERROR_STUB_LIBRARY) {
    detail::fail(ErrorCode::no_gpu, "libcuda.so.1 is the toolkit's stub; launching needs a real driver");
  }
  if (status != CUDA_SUCCESS) {
    detail::fail(ErrorCode::no_gpu, "the driver found no usable GPU: ", describe_status(table, status));
  }
  return table;
}

ErrorCode code_for(CUresult status) {
  switch (status) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return ErrorCode::out_of_memory;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return ErrorCode::unsupported_target;
    default:
      return ErrorCode::driver_failed;
  }
}

}  // namespace

const Api& api() {
  struct Started {
    Api table;
    std::optional<Error> problem;
  };
  static const auto* const started = [] {
    auto* result = new Started;
    try {
      result->table = start_driver();
    } catch (const Error& error) {
      result->problem = error;
    }
    return result;
  }();
  if (started->problem) throw Error(*started->problem);
  return started->table;
}

void* symbol(const char* name) {
  const DriverLibrary& library = driver_library();
  void* address = library.file.symbol(name);
  if (address == nullptr) {
    detail::fail(ErrorCode::driver_too_old, "the driver (CUDA ", cuda_version_text(library.version),
                 ") lacks ", name, "; a newer one is needed");
  }
  return address;
}

std::string cuda_version_text(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

void fail(CUresult status, std::string_view action) {
  const char* hint = status == CUDA_ERROR_NOT_INITIALIZED
                         ? "; a process forked after CUDA started cannot use a GPU, so spawn it instead"
                         : "";
  detail::fail(code_for(status), action, " failed: ", describe_status(api(), status), hint);
}

}  // namespace cukiln::driver

namespace cukiln {

int driver_version() noexcept { return driver::driver_library().version; }

}  // namespace cukiln
