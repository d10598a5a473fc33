// Shipped operations by name.
#include <bit>
#include <cukiln/detail/dispatch.hpp>
#include <cukiln/dlpack.hpp>

#include "boundary.hpp"

struct cukiln_call {
  std::shared_ptr<cukiln::Runtime> runtime;
  /// What the caller has set. Each use infers its sizes on a copy, so that none outlives the tensor it is
  /// from.
  cukiln::detail::Call given;
  /// By tensor index: what `given` points at, and what the last layout query points at.
  std::vector<std::vector<cukiln::TensorView>> tensors;
  std::vector<cukiln::TensorView> layouts;
  /// The last run, for as long as its checks hold.
  cukiln::detail::Call completed;
  std::optional<cukiln::detail::PreparedCall> checked;
};

namespace cukiln::c_api {
namespace {

using detail::FieldInfo;
using detail::FieldType;

const detail::Operation& operation_of(const cukiln_call* call) {
  return not_null(call, "call")->given.operation();
}

/// `bits_of` gives the value for the option, or nothing to unset it.
template <class BitsOf>
cukiln_status set_option(cukiln_call* call, const char* name, const BitsOf& bits_of) {
  return guarded([&] {
    const detail::Operation& operation = operation_of(call);
    const FieldInfo& info = operation.field(not_null(name, "name"));
    detail::require(info.role != detail::FieldRole::inferred, operation.name(), ": ", name,
                    " is read from the tensors; expected an option");
    const std::optional<std::int64_t> bits = bits_of(info);
    detail::Values values = call->given.values;
    bits ? values.set_bits(info.index, *bits) : values.clear(info.index);
    if (bits) operation.check_field(info, values);
    if (values.present() != call->given.values.present() ||
        values.bits(info.index) != call->given.values.bits(info.index)) {
      call->checked.reset();
    }
    call->given.values = values;
  });
}

/// Whether `next` passes every check that `last` has passed.
bool only_moved(const TensorView& last, const TensorView& next) {
  const auto alignment = [](const void* address) {
    return address == nullptr ? -1 : std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 256);
  };
  bool same = last.dtype == next.dtype && last.rank == next.rank && last.device == next.device;
  for (int axis = 0; axis < next.rank; ++axis) {
    same &= last.shape[axis] == next.shape[axis] && last.strides[axis] == next.strides[axis];
  }
  return same && alignment(next.data) >= alignment(last.data);
}

void set_tensors(cukiln_call& call, const detail::TensorInfo& info, const DLTensor* tensors,
                 std::size_t count) {
  std::vector<TensorView>& views = call.tensors[info.index];
  bool checks_hold = count == views.size();
  try {
    detail::require(info.is_list || count <= 1, info.name, " was given ", count, " tensors; expected one");
    views.resize(count);
    for (std::size_t at = 0; at < count; ++at) {
      const TensorView view = from_dlpack(not_null(tensors, info.name)[at], info.name);
      checks_hold &= only_moved(views[at], view);
      views[at] = view;
    }
  } catch (...) {
    // A refused tensor leaves none, so that a careless run cannot use the one before it.
    set_tensors(call, info, nullptr, 0);
    throw;
  }
  call.given.set_list(info.index, {views.data(), std::ssize(views)});
  if (!checks_hold) call.checked.reset();
}

}  // namespace

extern "C" {

CUKILN_API const char* cukiln_operation_name(size_t index) {
  const char* name = nullptr;
  guarded(
      [&] { name = index < detail::operations().size() ? detail::operations()[index]->name() : nullptr; });
  return name;
}

CUKILN_API cukiln_status cukiln_call_create(cukiln_runtime* runtime, const char* operation,
                                            cukiln_call** call) {
  return create(call, [&] {
    const detail::Operation& found = detail::find_operation(not_null(operation, "operation"));
    const std::size_t count = found.tensors().size();
    return cukiln_call{not_null(runtime, "runtime")->shared, detail::Call(found),
                       std::vector<std::vector<TensorView>>(count), std::vector<TensorView>(count),
                       detail::Call(found)};
  });
}

CUKILN_API void cukiln_call_destroy(cukiln_call* call) { delete call; }

CUKILN_API cukiln_status cukiln_call_set_option(cukiln_call* call, const char* name, const char* value) {
  return set_option(call, name, [&](const FieldInfo& info) {
    return value != nullptr ? std::optional(info.parse(value)) : info.default_bits;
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
    return info.type == FieldType::real ? detail::to_bits(value) : info.parse(std::to_string(value));
  });
}

CUKILN_API cukiln_status cukiln_call_set_tensor(cukiln_call* call, const char* name, const DLTensor* tensor) {
  return cukiln_call_set_tensor_list(call, name, tensor, tensor != nullptr ? 1 : 0);
}

CUKILN_API cukiln_status cukiln_call_set_tensor_list(cukiln_call* call, const char* name,
                                                     const DLTensor* tensors, size_t count) {
  return guarded([&] {
    const detail::TensorInfo& info = operation_of(call).tensor(not_null(name, "name"));
    set_tensors(*call, info, tensors, count);
  });
}

CUKILN_API cukiln_status cukiln_call_set_workspace(cukiln_call* call, void* data, size_t bytes) {
  return guarded([&] { not_null(call, "call")->given.workspace = {data, bytes}; });
}

CUKILN_API cukiln_status cukiln_call_layout(cukiln_call* call, const char* name, DLTensor* layout,
                                            size_t* bytes) {
  return guarded([&] {
    const int index = operation_of(call).tensor(not_null(name, "name")).index;
    detail::Call completed = call->given;
    detail::complete_without_gpu(completed);
    detail::Layouts layouts(completed.values);
    completed.operation().layout(layouts);
    TensorView& view = call->layouts[index] = layouts.has(index) ? layouts.at(index).view : TensorView();
    view.device = std::max(detail::device_named_by(completed), 0);
    *not_null(layout, "layout") = to_dlpack(view);
    if (bytes != nullptr) *bytes = view.storage_bytes();
  });
}

CUKILN_API cukiln_status cukiln_call_workspace_bytes(cukiln_call* call, cukiln_stream stream, size_t* bytes) {
  return guarded([&] {
    detail::Call completed = not_null(call, "call")->given;
    *not_null(bytes, "bytes") = detail::PreparedCall(*call->runtime, stream, completed).workspace_bytes();
  });
}

CUKILN_API cukiln_status cukiln_call_run(cukiln_call* call, cukiln_stream stream) {
  return guarded([&] {
    if (not_null(call, "call")->checked) {
      call->completed.workspace = call->given.workspace;
      return call->checked->rerun(stream);
    }
    const detail::PreparedCall prepared(*call->runtime, stream, call->completed = call->given);
    prepared.run();
    call->checked = prepared;
  });
}

}  // extern "C"
}  // namespace cukiln::c_api
