#include <cukiln/detail/text.hpp>
#include <cukiln/gpu_resources.hpp>
#include <future>

#include "runtime/driver/context.hpp"

namespace cukiln {
namespace {

CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

void wait_for_context() {
  driver::ensure_context();
  driver::check(driver::api().cuCtxSynchronize(), "running work on the GPU");
}

void blocking_copy(void* destination, const void* source, std::size_t bytes) {
  wait_for_context();
  copy_async(destination, source, bytes, nullptr);
  wait_for_context();
}

void require_within(std::size_t size, std::size_t bytes, std::size_t offset) {
  detail::require(offset <= size && bytes <= size - offset, "a copy of ", bytes, " bytes at offset ", offset,
                  " does not fit a buffer of ", size);
}

}  // namespace

DeviceBuffer::DeviceBuffer(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  driver::ensure_context();
  CUdeviceptr address = 0;
  driver::check(driver::api().cuMemAlloc(&address, bytes), detail::concat("allocating ", bytes, " bytes"));
  data_.reset(reinterpret_cast<void*>(address));
}

void DeviceBuffer::Free::operator()(void* address) const { driver::api().cuMemFree(device_address(address)); }

void DeviceBuffer::upload(const void* source, std::size_t bytes, std::size_t offset) {
  require_within(size(), bytes, offset);
  blocking_copy(static_cast<char*>(data()) + offset, source, bytes);
}

void DeviceBuffer::download(void* destination, std::size_t bytes, std::size_t offset) const {
  require_within(size(), bytes, offset);
  blocking_copy(destination, static_cast<char*>(data()) + offset, bytes);
}

void DeviceBuffer::fill(unsigned char value) {
  wait_for_context();
  fill_async(data(), value, size(), nullptr);
  wait_for_context();
}

OwnedStream::OwnedStream() {
  driver::ensure_context();
  CUstream stream = nullptr;
  driver::check(driver::api().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  stream_.reset(stream, driver::api().cuStreamDestroy);
}

Graph::Graph(Stream stream, const std::function<void()>& enqueue) {
  const driver::Api& api = driver::api();
  const driver::StreamScope scope(stream);
  driver::check(api.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
  CUgraph captured = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (api.cuStreamEndCapture(stream, &captured) == CUDA_SUCCESS) api.cuGraphDestroy(captured);
    throw;
  }
  driver::check(api.cuStreamEndCapture(stream, &captured), "ending a capture");
  CUgraphExec executable = nullptr;
  // Once a thread has instantiated a graph, CUPTI 13.0 and 13.1 leak 32 bytes at each launch from it.
  const CUresult status =
      std::async(std::launch::async, [&, context = driver::context_of(stream)] {
        const CUresult entered = api.cuCtxSetCurrent(context);
        return entered != CUDA_SUCCESS ? entered : api.cuGraphInstantiateWithFlags(&executable, captured, 0);
      }).get();
  api.cuGraphDestroy(captured);
  driver::check(status, "instantiating a graph");
  executable_ = std::shared_ptr<CUgraphExec_st>(executable, api.cuGraphExecDestroy);
}

void Graph::launch(Stream stream) const {
  driver::check(driver::api().cuGraphLaunch(static_cast<CUgraphExec>(executable_.get()), stream),
                "launching a graph");
}

void synchronize(Stream stream) {
  const driver::StreamScope scope(stream);
  driver::check(driver::api().cuStreamSynchronize(stream), "running work on the GPU");
}

void copy_async(void* destination, const void* source, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const driver::StreamScope scope(stream);
  driver::check(
      driver::api().cuMemcpyAsync(device_address(destination), device_address(source), bytes, stream),
      "copying");
}

void fill_async(void* destination, unsigned char value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const driver::StreamScope scope(stream);
  driver::check(driver::api().cuMemsetD8Async(device_address(destination), value, bytes, stream),
                "filling memory");
}

std::size_t free_device_bytes() {
  driver::ensure_context();
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  driver::check(driver::api().cuMemGetInfo(&free_bytes, &total_bytes), "querying free memory");
  return free_bytes;
}

}  // namespace cukiln
