// Declaring the scalars of an operation: sizes, dtypes, options and tunables.
#pragma once

#include <cukiln/dtype.hpp>
#include <cukiln/operation/formula.hpp>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

namespace cukiln::kit {

enum class FieldType { integer, real, flag, choice, dtype, pair };

enum class FieldRole {
  inferred,  ///< read from a call's tensors; given by name in manifests and benchmarks
  option,    ///< given by the caller
  tunable,   ///< chosen by `cukiln tune`; unset, the planner chooses
};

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
  /// What an unset tunable reads as.
  std::int64_t unset_bits = 0;
  /// What benchmarks and examples use unless told otherwise.
  std::optional<std::int64_t> usual_bits;
  /// The same in terms of other fields, and when it applies.
  std::optional<std::pair<Formula, Formula>> derived;
  /// An option that a call may leave to the results that it passes.
  bool is_shown_by_result = false;
  /// Of a choice: its names, and the C++ names of its enum and of the enumerators.
  std::vector<std::string> choices;
  std::string enum_name;
  std::vector<std::string> enumerators;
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
  /// Takes each enumerator's name from what `spelling` gives.
  void name_choices(std::initializer_list<std::string_view> spellings);
};

/// A typed key into Values. The modifiers are for its declaration.
template <class T>
class Field {
 public:
  using Type = T;
  explicit Field(FieldInfo& info) : info_(&info), index_(info.index) {}

  Field defaults_to(T value) const {
    if (info_->role == FieldRole::tunable) return info_->unset_bits = to_bits(value), *this;
    return info_->default_bits = to_bits(value), *this;
  }
  Field usual(T value) const { return info_->usual_bits = to_bits(value), *this; }
  Field derived(const Formula& value, const Formula& when = true) const {
    return info_->derived.emplace(value, when), *this;
  }
  Field optional() const { return info_->optional = true, *this; }
  Field per_call() const { return info_->per_call = true, *this; }
  Field at_least(std::int64_t min) const { return info_->min = min, *this; }
  Field at_most(std::int64_t max) const { return info_->max = max, *this; }
  Field between(std::int64_t min, std::int64_t max) const { return at_least(min).at_most(max); }
  Field multiple_of(std::int64_t step) const { return info_->multiple = step, *this; }
  Field one_of(std::initializer_list<T> values) const {
    for (const T& value : values) info_->allowed.push_back(to_bits(value));
    return *this;
  }
  /// Names a choice's values otherwise than its enum does.
  Field spelled(std::initializer_list<std::string> names) const { return info_->choices = names, *this; }

  int index() const { return index_; }
  FieldInfo& info() const { return *info_; }

 private:
  FieldInfo* info_;
  int index_;
};

using Size = Field<std::int64_t>;
using Real = Field<double>;
using Flag = Field<bool>;
using Type = Field<DType>;

/// A text that ends with the value's name, or with a cast if no enumerator has it.
template <auto kValue>
constexpr std::string_view spelling() {
  return __PRETTY_FUNCTION__;
}

}  // namespace cukiln::kit
