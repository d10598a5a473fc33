#include "tools/bench/case_tensors.hpp"

#include <algorithm>
#include <utility>

#include "support/text.hpp"

namespace cukiln::bench {
namespace {

void write_repeating(const std::vector<char>& period, const TensorView& tensor) {
  auto* bytes = static_cast<char*>(tensor.data);
  const std::size_t size = tensor.storage_bytes();
  copy_async(bytes, period.data(), period.size(), nullptr);
  for (std::size_t done = period.size(); done < size; done *= 2) {
    copy_async(bytes + done, bytes, std::min(done, size - done), nullptr);
  }
}

}  // namespace

CaseTensors::CaseTensors(Runtime& runtime, const Case& of, Inputs& inputs, std::size_t workspace_bytes)
    : runtime_(&runtime), case_(&of), inputs_(&inputs), shapes_(*of.operation, of.values) {
  const std::size_t needed = static_cast<std::size_t>(footprint_bytes(of)) + workspace_bytes;
  if (const std::size_t room = free_device_bytes(); needed > room) {
    detail::fail(ErrorCode::out_of_memory, "the case needs ", format_size(needed), "; the GPU has ",
                 format_size(room), " free");
  }
  for (std::vector<TensorView>& views : shapes_.views) {
    std::vector<testing::DeviceTensor>& tensors = tensors_.emplace_back();
    for (TensorView& view : views) view = tensors.emplace_back(view).view();
  }
  workspace_.emplace(TensorView(nullptr, DType::u8, {static_cast<std::int64_t>(workspace_bytes)}));
  shapes_.call.workspace = {workspace_->data(), workspace_bytes};
  reset();
  if (!of.options.refcheck || inputs.expected || !inputs.host) return;
  run_once(reference_backend(of)->make(runtime, call()));
  download(inputs.expected.emplace(*inputs.host));
}

Implementation CaseTensors::implement(const Contender& contender) const {
  if (contender.extension != nullptr) return contender.extension->make(*runtime_, call());
  kit::Call own = call();
  own.values = case_->values_for(contender);
  return {[runtime = runtime_, own](Stream stream) mutable { kit::run(*runtime, stream, own); }};
}

void CaseTensors::run_once(const Implementation& implementation) {
  is_fresh_ = false;
  implementation.run(stream_);
  if (implementation.finish && case_->options.refcheck) implementation.finish(stream_);
  synchronize(stream_);
}

testing::Comparison CaseTensors::try_out(const Implementation& implementation) {
  if (inputs_->expected || !state().empty()) reset();
  run_once(implementation);
  testing::Comparison comparison = inputs_->expected ? check(*inputs_->expected) : testing::Comparison{};
  // So that whatever is timed next finds the inputs as they were made.
  if (!comparison || !state().empty()) reset();
  return comparison;
}

std::vector<DeviceRange> CaseTensors::state() const {
  std::vector<DeviceRange> ranges;
  for (const kit::TensorInfo* info : call().operation().tensors()) {
    if (info->role != kit::TensorRole::inout) continue;
    for (const TensorView& view : call().list(info->index))
      ranges.push_back({view.data, view.storage_bytes()});
  }
  return ranges;
}

void CaseTensors::reset() {
  if (std::exchange(is_fresh_, true)) return;
  for (std::size_t index = 0; index < tensors_.size(); ++index) {
    const auto& periods = inputs_->periods.bytes[index];
    for (std::size_t item = 0; item < tensors_[index].size(); ++item) {
      testing::DeviceTensor& tensor = tensors_[index][item];
      tensor.poison();
      if (!periods.empty()) write_repeating(periods[item], tensor.view());
    }
  }
  // This waits for the copies too.
  workspace_->poison();
}

void CaseTensors::download(const testing::HostCase& into) const {
  for (int index = 0; index < std::ssize(tensors_); ++index) {
    for (std::int64_t item = 0; item < call().list(index).count; ++item) {
      const TensorView& view = call().list(index)[item];
      copy_async(into.call().list(index)[item].data, view.data, view.storage_bytes(), nullptr);
    }
  }
  synchronize(nullptr);
}

testing::Comparison CaseTensors::check(const testing::HostCase& expected) const {
  if (!workspace_->guards_intact()) return {false, "bytes were written outside the workspace"};
  for (const kit::TensorInfo* info : call().operation().tensors()) {
    if (!std::ranges::all_of(tensors_[info->index], &testing::DeviceTensor::guards_intact)) {
      return {false, detail::concat("bytes were written outside ", info->name)};
    }
  }
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its views.
  const testing::HostCase results(expected);
  download(results);
  return results.compare_with(expected);
}

}  // namespace cukiln::bench
