#pragma once

#include <cukiln/operation/tensor.hpp>

namespace cukiln::kit {

/// An address that converts to a pointer of any type, for a kernel's arguments.
struct Address {
  void* data;

  template <class T>
  operator T*() const {
    return static_cast<T*>(data);
  }
};

/// One call's values and tensors. It points at the caller's views, which must outlive it.
class CUKILN_API Call {
 public:
  /// Starts from the operation's defaults.
  explicit Call(const Operation& operation);

  const Operation& operation() const { return *operation_; }
  operator const Values&() const { return values; }

  template <class T>
  T operator[](const Field<T>& field) const {
    return values[field];
  }
  template <class T>
  bool has(const Field<T>& field) const {
    return values.has(field);
  }
  template <class T>
  void set(const Field<T>& field, typename Field<T>::Type value) {
    values.set(field, value);
  }
  /// As kernels take them. The field's limits must keep a size in range.
  int narrow(const Size& field) const { return static_cast<int>(values[field]); }
  float narrow(const Real& field) const { return static_cast<float>(values[field]); }

  /// An absent tensor reads as an empty view with a null address.
  const TensorView& operator[](const Tensor& tensor) const {
    return has(tensor) ? tensors_[tensor.index()][0] : kAbsent;
  }
  bool has(const Tensor& tensor) const { return list(tensor).count != 0; }
  Address data(const Tensor& tensor) const { return {(*this)[tensor].data}; }
  /// For references and generators, whose tensors are on the host.
  host::Elements elements(const Tensor& tensor) const { return host::Elements((*this)[tensor]); }
  TensorList list(const Tensor& tensor) const { return list(tensor.index()); }
  TensorList list(int index) const { return (given_ >> index & 1) != 0 ? tensors_[index] : TensorList{}; }

  /// A bit for each index that has been set.
  std::uint64_t given_tensors() const { return given_; }

  /// An empty view leaves the tensor absent.
  void set(const Tensor& tensor, const TensorView& view) { set_list(tensor.index(), {&view, view ? 1 : 0}); }
  void set(const Tensor& tensor, const TensorView&& temporary) = delete;
  void set_list(int index, TensorList views) {
    given_ |= std::uint64_t{1} << index;
    tensors_[index] = views;
  }

  /// The tensor, or the first of a list, after checking that it is there and has this rank.
  const TensorView& ranked(const Tensor& tensor, int rank) const { return ranked(tensor.info(), rank); }
  const TensorView& ranked(const TensorInfo& tensor, int rank) const {
    const TensorList given = list(tensor.index);
    if (given.count == 0 || given[0].rank != rank) refuse_rank(tensor, rank);
    return given[0];
  }

  Values values;
  Workspace workspace;

 private:
  [[noreturn]] void refuse_rank(const TensorInfo& tensor, int rank) const;

  static const TensorView kAbsent;
  const Operation* operation_;
  std::uint64_t given_ = 0;
  // Left uninitialised, since a call is on the launch path; `given_` says which are set.
  union {
    TensorList tensors_[kMaxTensors];
  };
};

}  // namespace cukiln::kit
