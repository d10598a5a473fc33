// Stating layouts, and holding a call's tensors against them.
#include <algorithm>
#include <cukiln/detail/operation.hpp>
#include <numeric>
#include <set>

namespace cukiln::detail {
namespace {

std::string formula_text(Extent extent) {
  return extent.formula != nullptr ? extent.formula : std::to_string(extent.value);
}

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
bool is_exactly(const TensorView& given, const TensorLayout& layout) {
  const TensorView& wanted = layout.view;
  if (given.dtype != wanted.dtype || given.rank != wanted.rank || given.data == nullptr) return false;
  std::int64_t differences =
      reinterpret_cast<std::intptr_t>(given.data) & ((layout.alignment - 1) | (size_of(wanted.dtype) - 1));
  for (int axis = 0; axis < wanted.rank; ++axis) {
    differences |= (given.shape[axis] ^ wanted.shape[axis]) | (given.strides[axis] ^ wanted.strides[axis]);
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

const char* join_formulas(Extent left, const char* sign, Extent right) {
  static std::mutex mutex;
  static auto* const formulas = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return formulas->insert(concat("(", formula_text(left), " ", sign, " ", formula_text(right), ")"))
      .first->c_str();
}

void Layouts::record(const TensorField& field, std::initializer_list<Extent> shape,
                     std::initializer_list<Extent> strides) {
  TracedLayout& traced = trace_[field.index()] = {};
  for (const Extent& extent : shape) traced.shape.push_back(formula_text(extent));
  for (const Extent& extent : strides) traced.strides.push_back(formula_text(extent));
}

const TensorView Call::kAbsent;

Call::Call(const Operation& operation) : values(operation.defaults()), operation_(&operation) {}

void Call::refuse_rank(const TensorField& field, int rank) const {
  const TensorCheck checker{*operation_, field.info(), 0};
  if (!has(field)) checker.refuse("is missing; expected a tensor of rank ", rank);
  const TensorView& given = (*this)[field];
  checker.refuse("has shape ", sizes_text(given.shape, given.rank), "; expected rank ", rank);
}

int Operation::check_tensors(const Call& call) const {
  Layouts layouts(call.values);
  layout(layouts);
  int device = -1;
  for (const TensorInfo* info : tensors_) {
    const TensorList given = call.list(info->index);
    const std::int64_t wanted = layouts.has(info->index) ? layouts.at(info->index).count : 0;
    if (given.count != wanted) {
      require(!info->is_list, info->name, " holds ", given.count, " tensors; expected ", wanted);
      require(wanted != 0, info->name, " was given, but these options do not use it");
      const TensorView& view = layouts.at(info->index).view;
      require(false, info->name, " is missing; expected ", view.dtype, " of shape ",
              sizes_text(view.shape, view.rank));
    }
    for (std::int64_t item = 0; item < given.count; ++item) {
      const TensorLayout& stated = layouts.at(info->index);
      if (!is_exactly(given[item], stated)) TensorCheck{*this, *info, item}.check(given[item], stated);
      if (device < 0) device = given[item].device;
      if (given[item].device >= 0 && given[item].device != device) {
        TensorCheck{*this, *info, item}.refuse("is on GPU ", given[item].device, "; expected GPU ", device,
                                               ", like the tensors before it");
      }
    }
  }
  return device;
}

}  // namespace cukiln::detail
