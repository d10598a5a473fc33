// Shipped operations by name.
#include <bit>
#include <cukiln/dlpack.hpp>
#include <cukiln/operation/dispatch.hpp>

#include "boundary.hpp"

struct cukiln_call {
  std::shared_ptr<cukiln::Runtime> runtime;
  /// What the caller has set. Each use infers its sizes on a copy, so that none outlives the tensor it is
  /// from.
  cukiln::kit::Call given;
  /// By tensor index: what `given` points at, and what the last layout query points at.
  std::vector<std::vector<cukiln::TensorView>> tensors;
  std::vector<cukiln::TensorView> layouts;
  /// The last run, for as long as its checks hold.
  cukiln::kit::Call completed;
  std::optional<cukiln::kit::PreparedCall> checked;
};

namespace cukiln::c_api {
namespace {

using kit::FieldInfo;
using kit::FieldType;

const kit::Operation& operation_of(const cukiln_call* call) {
  return not_null(call, "call")->given.operation();
}

/// `bits_of` gives the value for the option, or nothing to unset it.
template <class BitsOf>
cukiln_status set_option(cukiln_call* call, const char* name, const BitsOf& bits_of) {
  return guarded([&] {
    const kit::Operation& operation = operation_of(call);
    const FieldInfo& info = operation.field(not_null(name, "name"));
    detail::require(info.role != kit::FieldRole::inferred, operation.name(), ": ", name,
                    " is read from the tensors; expected an option");
    const std::optional<std::int64_t> bits = bits_of(info);
    kit::Values values = call->given.values;
    bits ? values.set_bits(info.index, *bits) : values.clear(info.index, info.unset_bits);
    if (bits) operation.check_field(info, values);
    if (values.present() != call->given.values.present() ||
        values.bits(info.index) != call->given.values.bits(info.index)) {
      call->checked.reset();
    }
    call->given.values = values;
  });
}

const kit::TensorInfo& tensor_named(const cukiln_call* call, const char* name) {
  const kit::Operation& operation = operation_of(call);
  not_null(name, "name");
  for (const kit::TensorInfo* info : operation.tensors()) {
    if (info->name[0] == name[0] && std::strcmp(info->name, name) == 0) return *info;
  }
  return operation.tensor(name);
}

/// Takes the tensor's address if nothing else differs and it is as well aligned, so that every check still
/// holds.
bool move_to(TensorView& view, const DLTensor& tensor) {
  const auto alignment = [](std::uintptr_t address) { return std::countr_zero(address | 256); };
  const DLDataType type = to_dlpack(view).dtype;
  if (tensor.data == nullptr || tensor.shape == nullptr || tensor.ndim != view.rank ||
      tensor.device.device_type != kDLCUDA || tensor.device.device_id != view.device ||
      std::memcmp(&tensor.dtype, &type, sizeof type) != 0) {
    return false;
  }
  std::uint64_t packed_stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    const auto stride =
        tensor.strides != nullptr ? tensor.strides[axis] : static_cast<std::int64_t>(packed_stride);
    if (tensor.shape[axis] != view.shape[axis] || stride != view.strides[axis]) return false;
    packed_stride *= view.shape[axis];
  }
  char* const address = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (alignment(reinterpret_cast<std::uintptr_t>(address)) <
      alignment(reinterpret_cast<std::uintptr_t>(view.data))) {
    return false;
  }
  view.data = address;
  return true;
}

void set_tensors(cukiln_call& call, const kit::TensorInfo& info, const DLTensor* tensors, std::size_t count) {
  std::vector<TensorView>& views = call.tensors[info.index];
  bool only_moved = call.checked && std::cmp_equal(count, call.given.list(info.index).count);
  for (std::size_t at = 0; only_moved && at < count; ++at) {
    only_moved = tensors != nullptr && move_to(views[at], tensors[at]);
  }
  if (only_moved) return;
  call.checked.reset();
  // A refused tensor leaves none, so that a careless run cannot use the one before it.
  call.given.set_list(info.index, {});
  views.clear();
  detail::require(info.is_list || count <= 1, info.name, " was given ", count, " tensors; expected one");
  for (std::size_t at = 0; at < count; ++at)
    views.push_back(from_dlpack(not_null(tensors, info.name)[at], info.name));
  call.given.set_list(info.index, {views.data(), std::ssize(views)});
}

}  // namespace

extern "C" {

CUKILN_API const char* cukiln_operation_name(size_t index) {
  const char* name = nullptr;
  guarded([&] { name = index < kit::operations().size() ? kit::operations()[index]->name() : nullptr; });
  return name;
}

CUKILN_API cukiln_status cukiln_load_operations(const char* path) {
  return guarded([&] { kit::load_operations(not_null(path, "path")); });
}

CUKILN_API cukiln_status cukiln_call_create(cukiln_runtime* runtime, const char* operation,
                                            cukiln_call** call) {
  return create(call, [&] {
    const kit::Operation& found = kit::find_operation(not_null(operation, "operation"));
    const std::size_t count = found.tensors().size();
    return cukiln_call{not_null(runtime, "runtime")->shared, kit::Call(found),
                       std::vector<std::vector<TensorView>>(count), std::vector<TensorView>(count),
                       kit::Call(found)};
  });
}

CUKILN_API void cukiln_call_destroy(cukiln_call* call) { delete call; }

CUKILN_API cukiln_status cukiln_call_set_option(cukiln_call* call, const char* name, const char* value) {
  return set_option(call, name, [&](const FieldInfo& info) {
    return value != nullptr          ? std::optional(info.parse(value))
           : info.is_shown_by_result ? std::nullopt
                                     : info.default_bits;
  });
}

CUKILN_API cukiln_status cukiln_call_set_integer(cukiln_call* call, const char* name, int64_t value) {
  return set_option(call, name, [&](const FieldInfo& info) {
    const bool is_flag = info.type == FieldType::flag && (value == 0 || value == 1);
    return info.type == FieldType::integer || is_flag ? value : info.parse(std::to_string(value));
  });
}

CUKILN_API cukiln_status cukiln_call_set_real(cukiln_call* call, const char* name, double value) {
  return set_option(call, name, [&](const FieldInfo& info) {
    return info.type == FieldType::real ? kit::to_bits(value) : info.parse(std::to_string(value));
  });
}

CUKILN_API cukiln_status cukiln_call_set_tensor(cukiln_call* call, const char* name, const DLTensor* tensor) {
  return cukiln_call_set_tensor_list(call, name, tensor, tensor != nullptr ? 1 : 0);
}

CUKILN_API cukiln_status cukiln_call_set_tensor_list(cukiln_call* call, const char* name,
                                                     const DLTensor* tensors, size_t count) {
  return guarded([&] {
    const kit::TensorInfo& info = tensor_named(call, name);
    set_tensors(*call, info, tensors, count);
  });
}

CUKILN_API cukiln_status cukiln_call_set_workspace(cukiln_call* call, void* data, size_t bytes) {
  return guarded([&] { not_null(call, "call")->given.workspace = {data, bytes}; });
}

CUKILN_API cukiln_status cukiln_call_layout(cukiln_call* call, const char* name, DLTensor* layout,
                                            size_t* bytes) {
  return guarded([&] {
    const kit::TensorInfo& tensor = tensor_named(call, name);
    kit::Call completed = call->given;
    kit::complete_without_gpu(completed);
    TensorView& view = call->layouts[tensor.index] = kit::layout_of(tensor, completed).view;
    view.device = std::max(kit::device_named_by(completed), 0);
    *not_null(layout, "layout") = to_dlpack(view);
    if (bytes != nullptr) *bytes = view.storage_bytes();
  });
}

CUKILN_API cukiln_status cukiln_call_workspace_bytes(cukiln_call* call, cukiln_stream stream, size_t* bytes) {
  return guarded([&] {
    kit::Call completed = not_null(call, "call")->given;
    *not_null(bytes, "bytes") = kit::PreparedCall(*call->runtime, stream, completed).workspace_bytes();
  });
}

CUKILN_API cukiln_status cukiln_call_run(cukiln_call* call, cukiln_stream stream) {
  return guarded([&] {
    if (not_null(call, "call")->checked) {
      call->completed.workspace = call->given.workspace;
      return call->checked->rerun(stream);
    }
    const kit::PreparedCall prepared(*call->runtime, stream, call->completed = call->given);
    prepared.run();
    call->checked = prepared;
  });
}

}  // extern "C"
}  // namespace cukiln::c_api
