// Runtimes, deployment and device memory.
#include <cukiln/deploy.hpp>
#include <cukiln/gpu_resources.hpp>
#include <cukiln/ops.hpp>
#include "runtime/by_name.hpp"

#include "boundary.hpp"

struct cukiln_buffer {
  cukiln::DeviceBuffer memory;
};

namespace cukiln::c_api {
namespace {

RuntimeOptions read_runtime_options(const cukiln_runtime_options* given) {
  RuntimeOptions options;
  if (given == nullptr) return options;
  for (int place = 0; const std::string& setting : read_list(checked_input(*given, "options").settings)) {
    const std::size_t equals = setting.find('=');
    // By its place, since it may be a secret.
    detail::require(equals != std::string::npos, "settings[", place++, "] has no '='; expected name=value");
    detail::set_option(options, setting.substr(0, equals), setting.substr(equals + 1));
  }
  if (given->log != nullptr) {
    options.log_sink = [log = given->log, context = given->log_context](LogLevel level,
                                                                        std::string_view text) {
      log(context, static_cast<int>(level), std::string(text).c_str());
    };
  }
  return options;
}

/// The caller's report with its counts zeroed, or `unwanted` without one.
cukiln_report& cleared(cukiln_report* report, cukiln_report& unwanted) {
  if (report == nullptr) return unwanted;
  check_struct_size(*report, "report");
  return *report = {.struct_size = report->struct_size};
}

}  // namespace

extern "C" {

CUKILN_API int cukiln_has_gpu() { return has_gpu(); }

CUKILN_API cukiln_status cukiln_runtime_create(const cukiln_runtime_options* options,
                                               cukiln_runtime** runtime) {
  return create(runtime,
                [&] { return cukiln_runtime{std::make_shared<Runtime>(read_runtime_options(options))}; });
}

CUKILN_API void cukiln_runtime_destroy(cukiln_runtime* runtime) { delete runtime; }

CUKILN_API cukiln_status cukiln_runtime_counter(const cukiln_runtime* runtime, const char* name,
                                                uint64_t* value) {
  return guarded([&] {
    std::string known;
    for (const auto& [counter, member] : detail::kNamedCounters) {
      if (std::strcmp(counter, not_null(name, "name")) == 0) {
        *not_null(value, "value") = runtime_of(runtime).counters().*member;
        return;
      }
      known.append(known.empty() ? "" : ", ").append(counter);
    }
    detail::fail(ErrorCode::invalid_argument, "there is no counter '", name, "'; expected one of ", known);
  });
}

CUKILN_API cukiln_status cukiln_runtime_set_sm_budget(cukiln_runtime* runtime, int sm_count) {
  return guarded([&] { ops::set_sm_budget(runtime_of(runtime), sm_count); });
}

CUKILN_API cukiln_status cukiln_precompile(cukiln_runtime* runtime, const char* manifest, const char* bundle,
                                           cukiln_report* report) {
  return guarded([&] {
    cukiln_report unwanted{};
    cukiln_report& counts = cleared(report, unwanted);
    const Manifest read =
        read_manifest(runtime_of(runtime), not_null(manifest, "manifest"), {&ops::catalogue()});
    const PrecompileReport done =
        precompile(runtime_of(runtime), read, {.bundle = bundle != nullptr ? bundle : ""});
    counts.compiled = done.compiled;
    counts.cached = done.cached;
    counts.failed = done.failures.size();
    detail::throw_if_any(done.failures, manifest);
  });
}

CUKILN_API cukiln_status cukiln_preload(cukiln_runtime* runtime, const char* manifest_or_bundle, int device,
                                        cukiln_report* report) {
  return guarded([&] {
    cukiln_report unwanted{};
    cukiln_report& counts = cleared(report, unwanted);
    const PreloadReport done =
        preload(runtime_of(runtime), not_null(manifest_or_bundle, "manifest_or_bundle"),
                {&ops::catalogue(), device == -1 ? std::vector<int>() : std::vector{device}});
    counts.loaded = done.loaded;
    counts.stale = done.stale.size();
  });
}

CUKILN_API cukiln_status cukiln_freeze(cukiln_runtime* runtime, uint32_t flags) {
  return guarded([&] {
    detail::require(flags <= (CUKILN_FREEZE_WARN_ONLY | CUKILN_FREEZE_FORBID_LOADS), "flags is ", flags,
                    "; expected CUKILN_FREEZE_ flags");
    freeze(runtime_of(runtime), {.warn_only = (flags & CUKILN_FREEZE_WARN_ONLY) != 0,
                                 .forbid_loads = (flags & CUKILN_FREEZE_FORBID_LOADS) != 0});
  });
}

CUKILN_API cukiln_status cukiln_unfreeze(cukiln_runtime* runtime) {
  return guarded([&] { unfreeze(runtime_of(runtime)); });
}

CUKILN_API cukiln_status cukiln_take_faults(cukiln_runtime* runtime) {
  return guarded([&] {
    std::string lines;
    for (const Fault& fault : runtime_of(runtime).take_faults())
      lines.append(lines.empty() ? "" : "\n").append(fault.message);
    if (!lines.empty()) throw Error(ErrorCode::device_fault, lines);
  });
}

CUKILN_API cukiln_status cukiln_buffer_create(size_t bytes, cukiln_buffer** buffer) {
  return create(buffer, [&] { return cukiln_buffer{DeviceBuffer(bytes)}; });
}

CUKILN_API void cukiln_buffer_destroy(cukiln_buffer* buffer) { delete buffer; }

CUKILN_API void* cukiln_buffer_data(const cukiln_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.data() : nullptr;
}

CUKILN_API cukiln_status cukiln_buffer_upload(cukiln_buffer* buffer, const void* source, size_t bytes) {
  return guarded([&] { not_null(buffer, "buffer")->memory.upload(not_null(source, "source"), bytes); });
}

CUKILN_API cukiln_status cukiln_buffer_download(const cukiln_buffer* buffer, void* destination,
                                                size_t bytes) {
  return guarded(
      [&] { not_null(buffer, "buffer")->memory.download(not_null(destination, "destination"), bytes); });
}

}  // extern "C"
}  // namespace cukiln::c_api
