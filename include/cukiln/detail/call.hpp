#pragma once

#include <cukiln/detail/field.hpp>
#include <cukiln/tensor.hpp>

namespace cukiln::detail {

class Operation;

enum class TensorRole { input, output, inout };

struct TensorInfo {
  const char* name;
  const char* doc;
  TensorRole role;
  int index = 0;
  /// Absent under some settings.
  bool optional = false;
  bool is_list = false;
  /// One bit for each tensor that this one may be, element for element.
  std::uint32_t in_place_with = 0;
};

/// A key to one of an operation's tensors. The modifiers are for its declaration.
class TensorField {
 public:
  explicit TensorField(TensorInfo& info) : info_(&info), index_(info.index) {}

  TensorField optional() const { return info_->optional = true, *this; }
  TensorField list() const { return info_->is_list = true, *this; }

  /// The operation is right when the two are the same view.
  TensorField may_be(const TensorField& other) const {
    info_->in_place_with |= 1U << other.index_;
    other.info_->in_place_with |= 1U << index_;
    return *this;
  }

  int index() const { return index_; }
  const TensorInfo& info() const { return *info_; }

 private:
  TensorInfo* info_;
  int index_;
};

inline constexpr int kMaxTensors = 24;

struct TensorList {
  const TensorView* first = nullptr;
  std::int64_t count = 0;

  const TensorView* begin() const { return first; }
  const TensorView* end() const { return first + count; }
  const TensorView& operator[](std::int64_t index) const { return first[index]; }
};

/// One call's values and tensors. It points at the caller's views, which must outlive it.
class CUKILN_API Call {
 public:
  /// Starts from the operation's defaults.
  explicit Call(const Operation& operation);

  const Operation& operation() const { return *operation_; }

  template <class T>
  T operator[](const Field<T>& field) const {
    return values[field];
  }
  template <class T>
  void set(const Field<T>& field, typename Field<T>::Type value) {
    values.set(field, value);
  }

  /// An absent tensor reads as an empty view with a null address.
  const TensorView& operator[](const TensorField& field) const {
    return has(field) ? tensors_[field.index()][0] : kAbsent;
  }
  bool has(const TensorField& field) const { return list(field).count != 0; }
  TensorList list(const TensorField& field) const { return list(field.index()); }
  TensorList list(int index) const { return (given_ >> index & 1) != 0 ? tensors_[index] : TensorList{}; }

  /// An empty view leaves the tensor absent.
  void set(const TensorField& field, const TensorView& view) {
    set_list(field.index(), {&view, view ? 1 : 0});
  }
  void set(const TensorField& field, const TensorView&& temporary) = delete;
  void set_list(const TensorField& field, TensorList views) { set_list(field.index(), views); }
  void set_list(int index, TensorList views) {
    given_ |= 1U << index;
    tensors_[index] = views;
  }

  /// For `infer`: the tensor, or the first of a list, after checking that it is there and has this rank.
  const TensorView& ranked(const TensorField& field, int rank) const {
    if ((*this)[field].rank != rank) refuse_rank(field, rank);
    return (*this)[field];
  }

  Values values;
  Workspace workspace;

 private:
  [[noreturn]] void refuse_rank(const TensorField& field, int rank) const;

  static const TensorView kAbsent;
  const Operation* operation_;
  std::uint32_t given_ = 0;
  // Left uninitialised, since a call is on the launch path; `given_` says which are set.
  union {
    TensorList tensors_[kMaxTensors];
  };
};

}  // namespace cukiln::detail
