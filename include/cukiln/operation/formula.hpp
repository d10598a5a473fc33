// Sizes, dtypes and conditions in terms of an operation's fields, such as `2 * hidden` or `!sf_only`.
#pragma once

#include <cukiln/export.hpp>
#include <cukiln/operation/values.hpp>
#include <functional>
#include <memory>
#include <string>

namespace cukiln::kit {

struct FieldInfo;

class CUKILN_API Formula {
 public:
  enum class Kind {
    constant,
    field,
    is_set,
    function,
    add,
    subtract,
    multiply,
    divide,
    divide_up,
    equal,
    both,
    either,
    choose
  };
  using Function = std::function<std::int64_t(const Values&)>;

  template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
  Formula(T constant) : value_(to_bits(constant)) {}
  template <class T>
  Formula(const Field<T>& field) : Formula(Kind::field, field.info()) {}
  Formula(Kind kind, const FieldInfo& field);
  Formula(Kind kind, const Formula& first, const Formula& second, const Formula& third = 0);
  /// Any function of the fields that a model fixes. `name` stands for it in the reference.
  Formula(const char* name, Function function);

  std::int64_t operator()(const Values& values) const {
    if (kind_ == Kind::constant) return value_;
    return kind_ == Kind::field ? values.bits(static_cast<int>(value_)) : evaluate(values);
  }

  Kind kind() const { return kind_; }
  bool is(std::int64_t constant) const { return kind_ == Kind::constant && value_ == constant; }
  /// Of the kinds `field` and `is_set`.
  const FieldInfo& field() const;
  const Formula& operand(int index) const;

  /// With every field that a model fixes replaced by its value.
  Formula folded(const Values& values) const;
  /// For people. Constants are spelled as values of `like`.
  std::string text(const FieldInfo* like = nullptr) const;
  /// In Python's integer arithmetic, with the per-call sizes left open and all else as in `values`.
  std::string traced(const Values& values) const;

 private:
  struct Parts;
  std::int64_t evaluate(const Values& values) const;

  Kind kind_ = Kind::constant;
  std::int64_t value_ = 0;
  std::shared_ptr<const Parts> parts_;
};

inline Formula operator+(const Formula& a, const Formula& b) { return {Formula::Kind::add, a, b}; }
inline Formula operator-(const Formula& a, const Formula& b) { return {Formula::Kind::subtract, a, b}; }
inline Formula operator*(const Formula& a, const Formula& b) { return {Formula::Kind::multiply, a, b}; }
inline Formula operator/(const Formula& a, const Formula& b) { return {Formula::Kind::divide, a, b}; }
inline Formula operator&&(const Formula& a, const Formula& b) { return {Formula::Kind::both, a, b}; }
inline Formula operator||(const Formula& a, const Formula& b) { return {Formula::Kind::either, a, b}; }
inline Formula equal(const Formula& a, const Formula& b) { return {Formula::Kind::equal, a, b}; }
inline Formula operator!(const Formula& a) { return equal(a, 0); }
inline Formula choose(const Formula& condition, const Formula& then, const Formula& otherwise) {
  return {Formula::Kind::choose, condition, then, otherwise};
}

template <class T>
Formula is_set(const Field<T>& field) {
  return {Formula::Kind::is_set, field.info()};
}
template <class T>
Formula or_else(const Field<T>& field, const Formula& otherwise) {
  return choose(is_set(field), field, otherwise);
}

/// Of integers or of formulas.
template <class Size, class Step>
constexpr auto ceil_div(const Size& size, const Step& step) {
  if constexpr (std::is_integral_v<Size> && std::is_integral_v<Step>) {
    return (size + (step - 1)) / step;
  } else {
    return Formula(Formula::Kind::divide_up, size, step);
  }
}
template <class Size, class Step>
constexpr auto round_up(const Size& size, const Step& step) {
  return ceil_div(size, step) * step;
}

}  // namespace cukiln::kit
