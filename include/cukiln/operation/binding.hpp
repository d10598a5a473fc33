// What generated C++ functions call. It goes by names, so they survive a change of their description.
#pragma once

#include <cukiln/operation/values.hpp>
#include <cukiln/ops.hpp>
#include <functional>
#include <optional>
#include <vector>

namespace cukiln {

/// Gives device memory of this many bytes, on 16 bytes.
using Allocate = std::function<void*(std::size_t bytes)>;

namespace kit {

class Call;
class Operation;

/// A tensor, a list of them, a value, or nothing.
struct Argument {
  Argument(const TensorView& view) : views(&view), bits(1), is_given(static_cast<bool>(view)) {}
  Argument(TensorList list) : views(list.first), bits(list.count) {}
  template <class T>
  Argument(const T& value) : bits(to_bits(value)) {}
  template <class T>
  Argument(const std::optional<T>& value) : bits(value ? to_bits(*value) : 0), is_given(value.has_value()) {}

  const TensorView* views = nullptr;
  std::int64_t bits;
  bool is_given = true;
};

class CUKILN_API Binding {
 public:
  using Arguments = std::initializer_list<Argument>;

  /// The names of the arguments, in their order. One that the operation lacks must be left out of each call.
  Binding(const char* operation, std::initializer_list<const char*> names);

  void run(Runtime& runtime, Stream stream, Arguments arguments, Workspace workspace = {}) const;
  std::size_t workspace_bytes(Runtime& runtime, Stream stream, Arguments arguments) const;
  /// Gives memory and a layout to the results with these names. Needs no GPU.
  void allocate(Arguments arguments, const Allocate& allocate,
                std::initializer_list<std::pair<const char*, TensorView*>> results) const;

 private:
  struct Slot;
  void fill(Call& call, Arguments arguments) const;

  const Operation* operation_;
  /// Never freed, since a call may come while statics are destroyed.
  const std::vector<Slot>* slots_;
};

}  // namespace kit
}  // namespace cukiln
