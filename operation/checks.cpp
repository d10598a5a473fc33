// Holding a call's tensors against their declarations.
#include <algorithm>
#include <cukiln/operation/description.hpp>

namespace cukiln::kit {
namespace {

std::string sizes_text(const std::int64_t* sizes, int rank, unsigned any = 0) {
  std::string text = "(";
  for (int axis = 0; axis < rank; ++axis) {
    text.append(axis == 0 ? "" : ", ").append((any >> axis & 1) != 0 ? "any" : std::to_string(sizes[axis]));
  }
  return text + ")";
}

/// Whether two indices can name one element, judged by nesting the axes from the smallest stride up.
bool may_overlap_itself(const TensorView& view) {
  for (int outer = 0; outer < view.rank; ++outer) {
    std::int64_t span = 1;
    for (int inner = 0; inner < view.rank; ++inner) {
      if (inner != outer && view.strides[inner] <= view.strides[outer]) {
        span += (view.shape[inner] - 1) * view.strides[inner];
      }
    }
    if (view.shape[outer] > 1 && view.strides[outer] < span) return true;
  }
  return false;
}

/// The usual case, told with few instructions.
bool is_exactly(const TensorView& given, const Form& form, const Values& values) {
  if (to_bits(given.dtype) != form.dtype(values) || given.rank != std::ssize(form.shape) ||
      given.data == nullptr)
    return false;
  std::int64_t differences = reinterpret_cast<std::intptr_t>(given.data) &
                             ((form.alignment(values) - 1) | (size_of(given.dtype) - 1));
  std::int64_t packed = 1;
  for (int axis = given.rank - 1; axis >= 0; --axis) {
    const std::int64_t size = form.shape[axis](values);
    const std::int64_t stride = form.strides.empty() ? packed : form.strides[axis](values);
    differences |= (given.shape[axis] ^ size) | (given.strides[axis] ^ stride);
    packed *= size;
  }
  return differences == 0;
}

/// Checks one tensor, or one element of a list.
struct TensorCheck {
  const Operation& operation;
  const TensorInfo& info;
  std::int64_t item;

  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... message) const {
    fail(ErrorCode::invalid_argument, operation.name(), ": ", info.name,
         info.is_list ? concat("[", item, "]") : "", " ", message...);
  }

  [[gnu::noinline]] void check(const TensorView& given, const TensorLayout& layout) const {
    const TensorView& wanted = layout.view;
    if (given.dtype != wanted.dtype) refuse("has dtype ", given.dtype, "; expected ", wanted.dtype);
    bool same_shape = given.rank == wanted.rank;
    bool empty = false;
    for (int axis = 0; axis < wanted.rank; ++axis) {
      same_shape &= given.shape[axis] == wanted.shape[axis];
      empty |= wanted.shape[axis] == 0;
    }
    if (!same_shape) {
      refuse("has shape ", sizes_text(given.shape, given.rank), "; expected ",
             sizes_text(wanted.shape, wanted.rank));
    }
    if (empty) return;
    if (given.data == nullptr) refuse("has a null address but is not empty");

    const std::int64_t element_bytes = size_of(given.dtype);
    auto address_bits = reinterpret_cast<std::uintptr_t>(given.data);
    bool own_strides = false;
    for (int axis = 0; axis < wanted.rank; ++axis) {
      if (wanted.shape[axis] == 1 || given.strides[axis] == wanted.strides[axis]) continue;
      if ((layout.free_axes >> axis & 1) == 0 || given.strides[axis] < 0) {
        refuse("has strides ", sizes_text(given.strides, given.rank), "; expected ",
               sizes_text(wanted.strides, wanted.rank, layout.free_axes),
               given.strides[axis] < 0 ? ", none negative" : "");
      }
      own_strides = true;
      address_bits |= static_cast<std::uintptr_t>(given.strides[axis] * element_bytes);
    }
    const std::int64_t alignment = std::max<std::int64_t>(layout.alignment, element_bytes);
    if ((address_bits & (alignment - 1)) != 0) {
      refuse("is aligned to ", 1 << __builtin_ctzl(address_bits), " bytes; expected its address",
             layout.free_axes != 0 ? " and strides" : "", " on ", alignment);
    }
    if (own_strides && info.role != TensorRole::input && may_overlap_itself(given)) {
      refuse("has strides ", sizes_text(given.strides, given.rank),
             "; expected elements that do not overlap");
    }
  }
};

}  // namespace

const TensorView Call::kAbsent;

Call::Call(const Operation& operation) : values(operation.call_defaults()), operation_(&operation) {}

void Call::refuse_rank(const TensorInfo& tensor, int rank) const {
  const TensorCheck checker{*operation_, tensor, 0};
  const TensorList given = list(tensor.index);
  if (given.count == 0) checker.refuse("is missing; expected a tensor of rank ", rank);
  checker.refuse("has shape ", sizes_text(given[0].shape, given[0].rank), "; expected rank ", rank);
}

int Plan::check_tensors(const Call& call) const {
  const Operation& operation = *operation_;
  int device = -1;
  for (const TensorInfo& info : tensors_) {
    const TensorList given = call.list(info.index);
    if (const std::int64_t wanted = info.count(call); given.count != wanted) {
      operation.require(!info.is_list, info.name, " holds ", given.count, " tensors; expected ", wanted);
      operation.require(wanted != 0, info.name, " was given, but these options do not use it");
      const TensorView view = layout_of(info, call).view;
      operation.require(false, info.name, " is missing; expected ", view.dtype, " of shape ",
                        sizes_text(view.shape, view.rank));
    }
    for (std::int64_t item = 0; item < given.count; ++item) {
      const TensorCheck checker{operation, info, item};
      if (info.size_item) {
        Values own = call.values;
        info.size_item(own, call, item);
        checker.check(given[item], layout_of(info, own));
      } else if (!is_exactly(given[item], info.form(call), call)) {
        checker.check(given[item], layout_of(info, call));
      }
      if (device < 0) device = given[item].device;
      if (given[item].device >= 0 && given[item].device != device)
        checker.refuse("is on GPU ", given[item].device, "; expected GPU ", device,
                       ", like the tensors before it");
    }
  }
  return device;
}

}  // namespace cukiln::kit
