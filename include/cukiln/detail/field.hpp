// The named scalars of an operation: sizes, dtypes, options and tuning knobs.
#pragma once

#include <array>
#include <cstdint>
#include <cukiln/dtype.hpp>
#include <cukiln/export.hpp>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace cukiln::detail {

using Pair = std::array<std::int32_t, 2>;

enum class FieldType { integer, real, flag, choice, dtype, pair };

enum class FieldRole {
  inferred,  ///< read from a call's tensors; given by name in manifests and benchmarks
  option,    ///< given by the caller
  tunable,   ///< chosen by `cukiln tune`; unset, the planner chooses
};

/// Every field's value is kept in 64 bits, so that a call can be compared and hashed without allocating.
template <class T>
std::int64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, double> || std::is_same_v<T, Pair>) {
    return __builtin_bit_cast(std::int64_t, value);
  } else {
    return static_cast<std::int64_t>(value);
  }
}

template <class T>
T from_bits(std::int64_t bits) {
  if constexpr (std::is_same_v<T, double> || std::is_same_v<T, Pair>) {
    return __builtin_bit_cast(T, bits);
  } else {
    return static_cast<T>(bits);
  }
}

struct CUKILN_API FieldInfo {
  const char* name;
  const char* doc;
  FieldType type;
  FieldRole role;
  int index = 0;
  /// May change from call to call, so the planner does not see it.
  bool per_call = false;
  bool optional = false;
  std::optional<std::int64_t> default_bits;
  /// What benchmarks and examples use unless told otherwise.
  std::optional<std::int64_t> usual_bits;
  /// The names of a choice, in the order of its enum.
  std::vector<const char*> choices;
  /// If not empty, the only values accepted; for a tunable, its candidates.
  std::vector<std::int64_t> allowed;
  std::int64_t min = 0;
  std::int64_t max = std::numeric_limits<std::int64_t>::max();
  std::int64_t multiple = 1;

  std::int64_t parse(std::string_view text) const;
  std::string text(std::int64_t bits) const;
  std::string json(std::int64_t bits) const;
  bool accepts(std::int64_t bits) const;
  /// Such as "one of 16, 32" or "an integer from 1 to 32".
  std::string accepted_text() const;
};

/// A typed key into Values. The modifiers are for its declaration.
template <class T>
class Field {
 public:
  using Type = T;
  explicit Field(FieldInfo& info) : info_(&info), index_(info.index) {}

  Field defaults_to(T value) const { return info_->default_bits = to_bits(value), *this; }
  Field usual(T value) const { return info_->usual_bits = to_bits(value), *this; }
  Field optional() const { return info_->optional = true, *this; }
  Field per_call() const { return info_->per_call = true, *this; }
  Field at_least(std::int64_t min) const { return info_->min = min, *this; }
  Field at_most(std::int64_t max) const { return info_->max = max, *this; }
  Field multiple_of(std::int64_t step) const { return info_->multiple = step, *this; }
  Field one_of(std::initializer_list<T> values) const {
    for (const T& value : values) info_->allowed.push_back(to_bits(value));
    return *this;
  }

  int index() const { return index_; }
  const FieldInfo& info() const { return *info_; }

 private:
  FieldInfo* info_;
  int index_;
};

/// The values of one operation's fields. An unset field reads as zero.
class Values {
 public:
  static constexpr int kMaxFields = 40;

  template <class T>
  T operator[](const Field<T>& field) const {
    return from_bits<T>(bits_[field.index()]);
  }
  template <class T>
  T get_or(const Field<T>& field, typename Field<T>::Type otherwise) const {
    return has(field) ? (*this)[field] : otherwise;
  }
  template <class T>
  bool has(const Field<T>& field) const {
    return has(field.index());
  }
  template <class T>
  void set(const Field<T>& field, typename Field<T>::Type value) {
    set_bits(field.index(), to_bits(value));
  }
  /// Leaves the field as it is when `value` is empty.
  template <class T, class U>
  void set_if(const Field<T>& field, const std::optional<U>& value) {
    if (value) set(field, *value);
  }

  bool has(int index) const { return (present_ >> index & 1) != 0; }
  std::uint64_t present() const { return present_; }
  std::int64_t bits(int index) const { return bits_[index]; }
  void set_bits(int index, std::int64_t bits) {
    present_ |= std::uint64_t{1} << index;
    bits_[index] = bits;
  }
  void clear(int index) {
    present_ &= ~(std::uint64_t{1} << index);
    bits_[index] = 0;
  }

 private:
  std::uint64_t present_ = 0;
  std::int64_t bits_[kMaxFields] = {};
};

}  // namespace cukiln::detail
