#include <algorithm>
#include <cukiln/testing/operation_case.hpp>

namespace cukiln::testing {

using namespace kit;
namespace {

/// Calls `visit(info, item)` for each tensor of a call, and each element of its lists.
template <class Visit>
void for_each_tensor(const Call& call, Visit visit) {
  for (const TensorInfo* info : call.operation().tensors()) {
    for (std::int64_t item = 0; item < call.list(info->index).count; ++item) visit(*info, item);
  }
}

/// Layouts are defined only for values that the planner accepts.
Values accepted(const Operation& operation, const Values& values) {
  const Plan plan(operation, values, operation.any_target(), false);
  return values;
}

/// Widens the strides that the caller may choose, as far as the fixed ones leave room.
TensorView padded(const TensorLayout& layout, int padding_bytes) {
  TensorView view = layout.view;
  if (padding_bytes == 0) return view;
  std::vector<int> axes;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1) axes.push_back(axis);
  }
  std::stable_sort(axes.begin(), axes.end(), [&](int a, int b) { return view.strides[a] < view.strides[b]; });
  const auto is_fixed = [&](int axis) { return (layout.free_axes >> axis & 1) == 0; };
  const std::int64_t padding = ceil_div(std::max(padding_bytes, layout.alignment), size_of(view.dtype));
  std::int64_t span = 1;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (std::none_of(axis, axes.end(), is_fixed)) {
      view.strides[*axis] = round_up(std::max(span, view.strides[*axis]), padding) + padding;
    }
    span = view.strides[*axis] * view.shape[*axis];
  }
  return view;
}

}  // namespace

HostCase::HostCase(const Operation& operation, const Values& values, std::uint64_t seed)
    : shapes_(operation, accepted(operation, values)) {
  allocate();
  host::Random random(seed);
  operation.generate(call(), random);
}

HostCase::HostCase(std::string_view operation, std::string_view settings, std::uint64_t seed)
    : HostCase(find_operation(operation), find_operation(operation).usual(split_settings(settings)), seed) {}

HostCase::HostCase(const HostCase& other)
    : shapes_(other.call().operation(), other.call().values), storage_(other.storage_) {
  auto stored = storage_.begin();
  for_each_tensor(call(), [&](const TensorInfo& info, std::int64_t item) {
    shapes_.views[info.index][item] = (stored++)->view();
  });
}

void HostCase::allocate() {
  for_each_tensor(call(), [&](const TensorInfo& info, std::int64_t item) {
    TensorView& view = shapes_.views[info.index][item];
    view = storage_.emplace_back(view).view();
  });
}

const TensorView& HostCase::view(std::string_view tensor, std::size_t item) const {
  const std::vector<TensorView>& views = shapes_.views[call().operation().tensor(tensor).index];
  require(item < views.size(), "this case has no tensor ", tensor);
  return views[item];
}

HostCase HostCase::expected() const {
  HostCase copy(*this);
  call().operation().reference(copy.call());
  return copy;
}

testing::Comparison HostCase::compare_with(const HostCase& reference, bool exactly) const {
  const Operation& operation = call().operation();
  operation.erase_unspecified(call());
  operation.erase_unspecified(reference.call());
  testing::Comparison all;
  for_each_tensor(call(), [&](const TensorInfo& info, std::int64_t item) {
    // Inputs are compared too: a kernel must leave them alone.
    const bool is_exact = exactly || info.role == TensorRole::input;
    const testing::Comparison one =
        testing::compare(call().list(info.index)[item], reference.call().list(info.index)[item],
                         is_exact ? host::Tolerance{} : operation.tolerance(call().values, info));
    all.passed &= one.passed;
    all.max_error = std::max(all.max_error, one.max_error);
    all.relative_rms = std::max(all.relative_rms, one.relative_rms);
    if (!one)
      all.message += concat(info.name, info.is_list ? concat("[", item, "]") : "", ": ", one.message, "\n");
  });
  return all;
}

DeviceCase::DeviceCase(Runtime& runtime, const HostCase& inputs, const Placement& placement)
    : runtime_(&runtime),
      inputs_(&inputs),
      shapes_(inputs.call().operation(), inputs.call().values),
      tensors_(shapes_.views.size()) {
  for_each_tensor(call(), [&](const TensorInfo& info, std::int64_t item) {
    const TensorView layout = padded(layout_of(info, call()), placement.stride_padding_bytes);
    const int shift = placement.shifted_tensor == info.index ? size_of(layout.dtype) : 0;
    shapes_.views[info.index][item] = tensors_[info.index].emplace_back(layout, shift).view();
  });
  reset();
}

void DeviceCase::run(Stream stream) { kit::run(*runtime_, stream, call()); }

void DeviceCase::reset() {
  for_each_tensor(call(), [&](const TensorInfo& info, std::int64_t item) {
    testing::DeviceTensor& tensor = tensors_[info.index][item];
    info.role == TensorRole::output ? tensor.poison() : tensor.upload(inputs_->call().list(info.index)[item]);
  });
  const std::size_t bytes = workspace_bytes(*runtime_, nullptr, call().operation(), call().values);
  // A captured graph holds the workspace's address, so it moves only if its size does.
  if (workspace_ && call().workspace.bytes == bytes) return workspace_->poison();
  workspace_.emplace(TensorView(nullptr, DType::u8, {static_cast<std::int64_t>(bytes)}));
  call().workspace = {workspace_->data(), bytes};
}

HostCase DeviceCase::results() const {
  HostCase copy(*inputs_);
  for_each_tensor(copy.call(), [&](const TensorInfo& info, std::int64_t item) {
    host::copy(tensors_[info.index][item].download().view(), copy.call().list(info.index)[item]);
  });
  return copy;
}

testing::Comparison DeviceCase::check_bounds() const {
  std::string overrun = workspace_->guards_intact() ? "" : " the workspace";
  for_each_tensor(shapes_.call, [&](const TensorInfo& info, std::int64_t item) {
    const testing::DeviceTensor& tensor = tensors_[info.index][item];
    if (!tensor.guards_intact() || !tensor.gaps_intact()) overrun.append(" ").append(info.name);
  });
  return {overrun.empty(), overrun.empty() ? "" : "bytes were written outside" + overrun};
}

testing::Comparison DeviceCase::check(const HostCase& expected) const {
  testing::Comparison bounds = check_bounds();
  return bounds ? results().compare_with(expected) : bounds;
}

}  // namespace cukiln::testing
