#include "runtime/timing/rig.hpp"

#include <utility>

#include "runtime/driver/api.hpp"

namespace cukiln::timing {

const SourceFiles& embedded_timer_kernels();

namespace {

constexpr std::uint64_t kClockProbeNs = 4000;

RuntimeOptions for_own_kernels(RuntimeOptions options) {
  options.on_miss = OnMiss::compile;
  options.debug = DebugInfo::none;
  options.record = options.dump_dir = options.remote = options.tuning = "";
  options.bundles.emplace();
  return options;
}

std::int64_t vectors_in(const DeviceBuffer& buffer) {
  return static_cast<std::int64_t>(buffer.size() / Rig::kVectorBytes);
}

LaunchConfig thread_per_vector(const DeviceBuffer& buffer, Stream stream) {
  constexpr std::int64_t kBlock = 256;
  return {.grid = (vectors_in(buffer) + kBlock - 1) / kBlock, .block = kBlock, .stream = stream};
}

}  // namespace

Rig::Rig(const Runtime& host)
    : runtime_(for_own_kernels(host.options())),
      eviction_(2 * device_of(stream_).l2_bytes),
      readings_(kMaxReadings * sizeof(Reading)) {
  const DeviceInfo& device = device_of(stream_);
  const Template source = Template::from_embedded(embedded_timer_kernels(), "timer_kernels.cu");
  const std::pair<Kernel*, const char*> kernels[] = {{&probe_, "cukiln_timer_probe"},
                                                     {&read_, "cukiln_timer_read"},
                                                     {&copy_, "cukiln_timer_copy"},
                                                     {&scramble_, "cukiln_timer_scramble"}};
  for (const auto& [kernel, name] : kernels) runtime_.compile_async(source.specialize(name), device.target);
  for (const auto& [kernel, name] : kernels) *kernel = runtime_.kernel(source.specialize(name), stream_);
  eviction_.fill(0);

  int kilohertz = 0;
  driver::check(driver::api().cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device.index),
                "querying the GPU's clock");
  nominal_clock_mhz_ = kilohertz / 1e3;
}

void Rig::evict_l2(L2State state, Stream stream) {
  if (state == L2State::written) fill_async(eviction_.data(), 0, eviction_.size(), stream);
  if (state == L2State::read) {
    read_.launch(thread_per_vector(eviction_, stream), eviction_.data(), vectors_in(eviction_));
  }
}

void Rig::read_clock(Stream stream) {
  if (reading_count_ == kMaxReadings) throw Error(ErrorCode::internal, "the timer took too many readings");
  probe_.launch({.stream = stream}, static_cast<Reading*>(readings_.data()) + reading_count_, kClockProbeNs);
  ++reading_count_;
}

void Rig::hold(std::chrono::nanoseconds duration, Stream stream) const {
  probe_.launch({.stream = stream}, static_cast<Reading*>(nullptr),
                static_cast<std::uint64_t>(duration.count()));
}

std::vector<Reading> Rig::take_readings() {
  std::vector<Reading> readings(std::exchange(reading_count_, 0));
  readings_.download(readings.data(), readings.size() * sizeof(Reading));
  return readings;
}

void Rig::scramble(const DeviceBuffer& buffer, Stream stream) const {
  scramble_.launch(thread_per_vector(buffer, stream), buffer.data(), vectors_in(buffer));
}

void Rig::copy_by_kernel(const DeviceBuffer& to, const DeviceBuffer& from, Stream stream) const {
  copy_.launch(thread_per_vector(from, stream), to.data(), from.data(), vectors_in(from));
}

void wait_for_gpu() { driver::check(driver::api().cuCtxSynchronize(), "running the timed work"); }

}  // namespace cukiln::timing
