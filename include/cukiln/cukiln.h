/* cuKiln's C interface, for C99 and for other languages. docs/c.md walks through it.
 *
 * A function that fails returns a status and leaves a message for the calling thread. It launches nothing,
 * and a handle that it was to make is NULL. Handles may be shared between threads, except a cukiln_call, and
 * destroyed in any order. Destroying NULL does nothing.
 *
 * Every struct starts with its own size, so that later releases can add fields. Start from its _INIT macro.
 */
#ifndef CUKILN_CUKILN_H
#define CUKILN_CUKILN_H

#include <cukiln/third_party/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Errors ---- */

typedef int32_t cukiln_status;
enum {
  CUKILN_OK = 0,
  CUKILN_ERROR_INVALID_ARGUMENT = 1,
  CUKILN_ERROR_COMPILE_FAILED = 2,
  CUKILN_ERROR_UNKNOWN_KERNEL = 3,
  CUKILN_ERROR_UNSUPPORTED_TARGET = 4,
  CUKILN_ERROR_NVRTC_MISSING = 5,
  CUKILN_ERROR_NO_GPU = 6,
  CUKILN_ERROR_DRIVER_TOO_OLD = 7,
  CUKILN_ERROR_DRIVER_FAILED = 8,
  CUKILN_ERROR_SIGNATURE_MISMATCH = 9,
  CUKILN_ERROR_TIMEOUT = 10,
  CUKILN_ERROR_WORKER_FAILED = 11,
  CUKILN_ERROR_FROZEN = 12,
  CUKILN_ERROR_IO = 13,
  CUKILN_ERROR_LIMIT_EXCEEDED = 14,
  CUKILN_ERROR_INVALID_FILE = 15,
  CUKILN_ERROR_CANCELLED = 16,
  CUKILN_ERROR_OUT_OF_MEMORY = 17,
  CUKILN_ERROR_INTERNAL = 18,
  /* An earlier operation met a bad value in device memory. This call launched nothing. */
  CUKILN_ERROR_DEVICE_FAULT = 19
};

/* Such as "ok" or "no_gpu". */
const char* cukiln_status_name(cukiln_status status);
/* These three describe this thread's last failure, and are valid until its next. They are never NULL. */
const char* cukiln_error_message(void);
/* The compiler's output, when a compile failed. */
const char* cukiln_error_log(void);
/* The JSON object to add to a manifest, when a frozen runtime missed. */
const char* cukiln_error_manifest_entry(void);

/* The library's version, such as "0.1.0". */
const char* cukiln_version(void);
/* 1 if a driver and a GPU are there, or else 0. */
int cukiln_has_gpu(void);

/* ---- The runtime and deployment ---- */

typedef struct cukiln_runtime cukiln_runtime;
/* The same type as CUstream and cudaStream_t. NULL is the default stream. */
typedef struct CUstream_st* cukiln_stream;

typedef struct cukiln_runtime_options {
  size_t struct_size;
  /* Such as "cache_dir=/var/cache/kernels" in place of CUKILN_CACHE_DIR. Like every list here, it is NULL or
   * ends with NULL. */
  const char* const* settings;
  /* Receives the log in place of standard error, from any thread. Levels run from 0, trace, to 4, error. */
  void (*log)(void* context, int level, const char* message);
  void* log_context;
} cukiln_runtime_options;
#define CUKILN_RUNTIME_OPTIONS_INIT \
  { sizeof(cukiln_runtime_options), NULL, NULL, NULL }

/* `options` may be NULL. Touches no driver. */
cukiln_status cukiln_runtime_create(const cukiln_runtime_options* options, cukiln_runtime** runtime);
/* Kernels unload when the runtime and all its kernels and calls are destroyed; graphs must go first. */
void cukiln_runtime_destroy(cukiln_runtime* runtime);
/* A total since the runtime was made, such as "compiles", "disk_hits" or "loads". */
cukiln_status cukiln_runtime_counter(const cukiln_runtime* runtime, const char* name, uint64_t* value);
/* Limits the SMs that persistent kernels occupy; 0 lifts the limit. */
cukiln_status cukiln_runtime_set_sm_budget(cukiln_runtime* runtime, int sm_count);

typedef struct cukiln_report {
  size_t struct_size;
  uint64_t compiled, cached, failed;
  /* Kernels loaded, and kernels that a bundle should have served and cannot. */
  uint64_t loaded, stale;
} cukiln_report;
#define CUKILN_REPORT_INIT \
  { sizeof(cukiln_report), 0, 0, 0, 0, 0 }

/* Compiles a manifest into the cache, and into `bundle` unless that is NULL. Needs no GPU. If variants fail,
 * the rest are still compiled and the message lists them. `report` may be NULL. */
cukiln_status cukiln_precompile(cukiln_runtime* runtime, const char* manifest, const char* bundle,
                                cukiln_report* report);
/* Loads every kernel of a manifest or bundle on a GPU, or for -1 on the current one. `report` may be NULL. */
cukiln_status cukiln_preload(cukiln_runtime* runtime, const char* manifest_or_bundle, int device,
                             cukiln_report* report);

enum { CUKILN_FREEZE_WARN_ONLY = 1, CUKILN_FREEZE_FORBID_LOADS = 2 };
/* From now on a request that needs a compile fails at once with CUKILN_ERROR_FROZEN. */
cukiln_status cukiln_freeze(cukiln_runtime* runtime, uint32_t flags);
cukiln_status cukiln_unfreeze(cukiln_runtime* runtime);

/* Collects the faults that kernels have reported so far, on any stream or in any graph, without waiting.
   With any, it returns CUKILN_ERROR_DEVICE_FAULT, and the message has a line for each. */
cukiln_status cukiln_take_faults(cukiln_runtime* runtime);

/* ---- Your own templates ---- */

typedef struct cukiln_template cukiln_template;
typedef struct cukiln_kernel cukiln_kernel;

typedef struct cukiln_template_options {
  size_t struct_size;
  const char* const* include_dirs;
  /* "NAME" or "NAME=VALUE". */
  const char* const* defines;
  /* Further NVRTC options. */
  const char* const* options;
  /* Headers held in memory: a name, its contents, the next name, and so on. */
  const char* const* headers;
  /* Instantiations that come from one compile, and so share the source's variables. */
  const char* const* kernels;
  /* Sources to compile apart and link with this one, ending in NULL. They may be destroyed afterwards. */
  const cukiln_template* const* link;
  /* "nvrtc", or "nvcc" for a file that has host code too. NULL is "nvrtc". */
  const char* compiler;
} cukiln_template_options;
#define CUKILN_TEMPLATE_OPTIONS_INIT \
  { sizeof(cukiln_template_options), NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* `options` may be NULL. The source and its headers are read once. The file may be a cubin. */
cukiln_status cukiln_template_from_file(const char* path, const cukiln_template_options* options,
                                        cukiln_template** source);
cukiln_status cukiln_template_from_string(const char* code, const cukiln_template_options* options,
                                          cukiln_template** source);
/* A cubin that was built elsewhere. The bytes are copied. */
cukiln_status cukiln_template_from_cubin(const void* cubin, size_t bytes, cukiln_template** source);
void cukiln_template_destroy(cukiln_template* source);

/* Puts a kernel, such as "scale<float, 128>", in the cache for an architecture such as "sm_90a". Needs no
 * GPU. */
cukiln_status cukiln_compile(cukiln_runtime* runtime, const cukiln_template* source,
                             const char* instantiation, const char* arch);
/* Finds or compiles a kernel for the GPU that runs `stream`, and loads it there. */
cukiln_status cukiln_kernel_load(cukiln_runtime* runtime, const cukiln_template* source,
                                 const char* instantiation, cukiln_stream stream, cukiln_kernel** kernel);
void cukiln_kernel_destroy(cukiln_kernel* kernel);

enum { CUKILN_LAUNCH_PDL = 1, CUKILN_LAUNCH_COOPERATIVE = 2 };

typedef struct cukiln_launch_config {
  size_t struct_size;
  /* An empty grid launches nothing and succeeds. */
  int64_t grid[3], block[3], cluster[3];
  /* Dynamic shared memory, up to all that the GPU has. */
  int64_t shared_bytes;
  cukiln_stream stream;
  uint64_t flags;
} cukiln_launch_config;
#define CUKILN_LAUNCH_CONFIG_INIT \
  { sizeof(cukiln_launch_config), {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 0, NULL, 0 }

/* `arguments` points at each of `count` values. Their `sizes` in bytes are checked against the kernel's
 * parameters, unless that is NULL. */
cukiln_status cukiln_kernel_launch(const cukiln_kernel* kernel, const cukiln_launch_config* config,
                                   const void* const* arguments, const uint32_t* sizes, size_t count);
/* Copies from the host to a __device__ or __constant__ variable, in stream order. */
cukiln_status cukiln_kernel_set_variable(const cukiln_kernel* kernel, const char* name, const void* data,
                                         size_t bytes, cukiln_stream stream);

/* ---- Shipped operations, with the names that `cukiln ops NAME` lists ---- */

/* An operation with its arguments, which stay set from one run to the next. For one thread at a time. */
typedef struct cukiln_call cukiln_call;

/* The operations in order of name, then NULL. */
const char* cukiln_operation_name(size_t index);
/* Adds, for good, the operations of a library that cukiln_add_operations built. */
cukiln_status cukiln_load_operations(const char* path);

cukiln_status cukiln_call_create(cukiln_runtime* runtime, const char* operation, cukiln_call** call);
void cukiln_call_destroy(cukiln_call* call);

/* Any option as text, such as "e4m3", "128", "true" or "128x128". NULL restores its default. */
cukiln_status cukiln_call_set_option(cukiln_call* call, const char* name, const char* value);
/* An integer or flag, and a real number, without the text. */
cukiln_status cukiln_call_set_integer(cukiln_call* call, const char* name, int64_t value);
cukiln_status cukiln_call_set_real(cukiln_call* call, const char* name, double value);
/* Copies the description, not the data. NULL leaves the tensor out. */
cukiln_status cukiln_call_set_tensor(cukiln_call* call, const char* name, const DLTensor* tensor);
cukiln_status cukiln_call_set_tensor_list(cukiln_call* call, const char* name, const DLTensor* tensors,
                                          size_t count);
/* Scratch memory on 256 bytes. It need not be initialised. */
cukiln_status cukiln_call_set_workspace(cukiln_call* call, void* data, size_t bytes);

/* What to allocate for an output, given the inputs and options: a tensor with a NULL address, whose shape and
 * strides last until the next query of that name, and its size. `ndim` is -1 if these options do not use it.
 */
cukiln_status cukiln_call_layout(cukiln_call* call, const char* name, DLTensor* layout, size_t* bytes);
cukiln_status cukiln_call_workspace_bytes(cukiln_call* call, cukiln_stream stream, size_t* bytes);
/* Checks and launches. Warm, it neither allocates nor waits, so it can be captured in a graph. It is
 * cheapest when only addresses have changed since the last run. */
cukiln_status cukiln_call_run(cukiln_call* call, cukiln_stream stream);

/* ---- Device memory, for a program that has no CUDA code of its own ---- */

typedef struct cukiln_buffer cukiln_buffer;

cukiln_status cukiln_buffer_create(size_t bytes, cukiln_buffer** buffer);
void cukiln_buffer_destroy(cukiln_buffer* buffer);
void* cukiln_buffer_data(const cukiln_buffer* buffer);
/* Both wait for all work on the GPU. */
cukiln_status cukiln_buffer_upload(cukiln_buffer* buffer, const void* source, size_t bytes);
cukiln_status cukiln_buffer_download(const cukiln_buffer* buffer, void* destination, size_t bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
