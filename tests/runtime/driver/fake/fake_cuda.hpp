// A driver that runs nothing and records what it is asked. GPU 0 and 2 are sm_90, GPU 1 is sm_80.
#pragma once

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

namespace fake_cuda {

struct Launch {
  std::string symbol;
  int device;
  CUlaunchConfig config;
  std::vector<CUlaunchAttribute> attributes;
};

struct Driver {
  int version = 13000;
  CUresult init_status = CUDA_SUCCESS;
  /// Recording a launch allocates, which the allocation test must not see.
  bool records_launches = true;
  /// Every call fails from then on, as while a process exits.
  bool shut_down = false;

  std::atomic<int> calls{0};
  std::mutex mutex;
  std::vector<Launch> launches;
  int libraries_loaded = 0;
  int libraries_unloaded = 0;
  int contexts_created[3] = {};
};

Driver& driver();

/// Not made current.
CUcontext create_context(int device);
/// Gives the address to a new context, as the real driver may after a destroy.
void remake_context(CUcontext context);
CUstream create_stream(CUcontext context);
/// A stream of a green context of GPU 0.
CUstream create_green_stream(unsigned sm_count);
/// 0 ends the capture.
void set_capture(CUstream stream, unsigned long long id);

/// The nth of some regions that do not overlap, and that the fake never touches.
inline void* region(std::uintptr_t number) { return reinterpret_cast<void*>((number + 1) << 40); }

}  // namespace fake_cuda
