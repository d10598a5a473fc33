// Declaring the tensors of an operation. From each one's dtype, shape and strides come the sizes of a call,
// its checks, the allocation of its outputs, benchmark inputs and the shapes that compilers trace.
#pragma once

#include <cukiln/host_tensor.hpp>
#include <cukiln/operation/field.hpp>

namespace cukiln::kit {

class Call;
class Operation;

inline constexpr int kMaxTensors = 64;

enum class TensorRole { input, output, inout };

using Shape = std::vector<Formula>;

struct Form {
  Formula dtype;
  Shape shape;
  Formula when = true;
  /// Packed if empty. Outputs are allocated with these.
  Shape strides = {};
  /// One bit for each axis whose stride the caller may choose.
  unsigned free_axes = 0;
  /// In bytes, for the address and the strides that the caller chooses.
  Formula alignment = 1;
};

struct CUKILN_API TensorInfo {
  using Draw = std::function<void(const TensorView&, const Call&, host::Random&)>;

  const char* name;
  const char* doc;
  TensorRole role;
  int index = 0;
  /// The last one whose condition holds applies.
  std::vector<Form> forms;
  /// How many take part: 0 or 1, or the length of a list.
  Formula count = 1;
  bool is_list = false;
  /// Of one that the caller may leave out: the flag that says whether it is there.
  FieldInfo* presence = nullptr;
  /// One bit for each tensor that this one may be, element for element.
  std::uint64_t in_place_with = 0;
  std::vector<const FieldInfo*> shown_options;
  Draw draw;
  /// Of a list whose items differ: sets the per-call sizes of one.
  std::function<void(Values&, const Call&, std::int64_t item)> size_item;
  std::optional<host::Tolerance> tolerance;

  bool is_optional() const { return !count.is(1); }
  const Form& form(const Values& values) const {
    const Form* form = &forms.back();
    while (form != forms.data() && form->when(values) == 0) --form;
    return *form;
  }
  /// For people, such as "f32 (num_tokens, 2 * hidden)".
  std::string layout_text() const;
};

/// A key to one of an operation's tensors. The modifiers are for its declaration.
class CUKILN_API Tensor {
 public:
  Tensor(Operation& operation, TensorInfo& info) : operation_(&operation), info_(&info), index_(info.index) {}

  /// The caller may leave it out. Manifests say which by a flag, "has_" and its name unless given here.
  Tensor optional(const char* flag = nullptr) const;
  Tensor usually_given() const { return given().usual(true), *this; }
  Flag given() const { return Flag(*info_->presence); }
  /// It takes part exactly when this holds.
  Tensor when(const Formula& condition) const { return info_->count = condition, *this; }
  Tensor list_of(const Formula& length) const { return info_->is_list = true, when(length); }

  /// Lets the items of a list differ in their per-call sizes. A caller then passes such outputs itself.
  Tensor sized_by(decltype(TensorInfo::size_item) size_item) const {
    return info_->size_item = std::move(size_item), *this;
  }

  /// Another form, which the four modifiers below then refer to.
  Tensor or_when(const Formula& condition, const Formula& dtype, Shape shape) const {
    return info_->forms.push_back({dtype, std::move(shape), condition}), *this;
  }
  Tensor strided(Shape strides) const { return form().strides = std::move(strides), *this; }
  Tensor any_stride(int axis) const { return form().free_axes |= 1U << axis, *this; }
  /// Every stride but the last is the caller's.
  Tensor any_row_stride() const { return form().free_axes |= (1U << form().shape.size() >> 1) - 1, *this; }
  Tensor any_strides() const { return form().free_axes = (1U << form().shape.size()) - 1, *this; }
  Tensor aligned(const Formula& bytes) const { return form().alignment = bytes, *this; }

  /// The operation is right when the two are the same view.
  Tensor may_be(const Tensor& other) const {
    info_->in_place_with |= std::uint64_t{1} << other.index_;
    other.info_->in_place_with |= std::uint64_t{1} << index_;
    return *this;
  }
  /// A call that passes this result need not give the option: its dtype, one of its sizes, or a flag that
  /// says whether to write it.
  template <class T>
  Tensor shows(const Field<T>& option) const {
    option.info().is_shown_by_result = true;
    return info_->shown_options.push_back(&option.info()), *this;
  }

  /// Inputs for tests and benchmarks. By default floats are standard normal and the rest zero.
  Tensor drawn(TensorInfo::Draw draw) const { return info_->draw = std::move(draw), *this; }
  Tensor normal(double mean, double deviation) const;
  Tensor uniform(double low, double high) const;
  /// From `low` up to but not including `high`.
  Tensor integers(const Formula& low, const Formula& high) const;
  /// How close a result must be to the reference. By default it has the same bits.
  Tensor within(const host::Tolerance& tolerance) const { return info_->tolerance = tolerance, *this; }

  int index() const { return index_; }
  const TensorInfo& info() const { return *info_; }

 private:
  Form& form() const { return info_->forms.back(); }

  Operation* operation_;
  TensorInfo* info_;
  int index_;
};

struct TensorLayout {
  /// With a null address.
  TensorView view;
  /// The length of a list, and 0 for a tensor that takes no part.
  std::int64_t count = 0;
  unsigned free_axes = 0;
  int alignment = 1;
};

/// The values must be ones that the operation's `prepare` accepts.
CUKILN_API TensorLayout layout_of(const TensorInfo& tensor, const Values& values);

/// The largest power of two, up to 256, that divides the address and every stride but the last, in bytes.
inline int alignment_of(const TensorView& view) {
  auto bits = reinterpret_cast<std::uintptr_t>(view.data) | 256;
  for (int axis = 0; axis + 1 < view.rank; ++axis) {
    if (view.shape[axis] > 1) bits |= static_cast<std::uintptr_t>(view.strides[axis] * size_of(view.dtype));
  }
  return 1 << __builtin_ctzl(bits);
}

}  // namespace cukiln::kit
