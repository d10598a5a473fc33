#include <cukiln/operation/description.hpp>

namespace cukiln::kit {

struct Formula::Parts {
  const FieldInfo* field = nullptr;
  std::vector<Formula> operands;
  const char* name = nullptr;
  Function function;
};

Formula::Formula(Kind kind, const FieldInfo& field)
    : kind_(kind), value_(field.index), parts_(std::make_shared<Parts>(Parts{.field = &field})) {}

Formula::Formula(const char* name, Function function)
    : kind_(Kind::function),
      parts_(std::make_shared<Parts>(Parts{.name = name, .function = std::move(function)})) {}

Formula::Formula(Kind kind, const Formula& first, const Formula& second, const Formula& third)
    : kind_(kind), parts_(std::make_shared<Parts>(Parts{.operands = {first, second, third}})) {
  const auto is_constant = [](const Formula& formula) { return formula.kind_ == Kind::constant; };
  const bool is_logic = kind == Kind::both || kind == Kind::either;
  const bool scales = kind == Kind::multiply || kind == Kind::divide || kind == Kind::divide_up;
  if (kind == Kind::choose) {
    if (is_constant(first)) *this = first.is(0) ? third : second;
  } else if (is_constant(first) && is_constant(second)) {
    *this = evaluate(Values(0));
  } else if (is_logic && (is_constant(first) || is_constant(second))) {
    const Formula& known = is_constant(first) ? first : second;
    *this = known.is(0) == (kind == Kind::both) ? known : is_constant(first) ? second : first;
  } else if (scales ? second.is(1) : kind != Kind::equal && second.is(0)) {
    *this = first;
  }
}

const FieldInfo& Formula::field() const { return *parts_->field; }

const Formula& Formula::operand(int index) const { return parts_->operands[index]; }

std::int64_t Formula::evaluate(const Values& values) const {
  if (kind_ == Kind::is_set) return values.has(static_cast<int>(value_));
  if (kind_ == Kind::function) return parts_->function(values);
  const std::int64_t a = operand(0)(values);
  if (kind_ == Kind::choose) return operand(a != 0 ? 1 : 2)(values);
  const std::int64_t b = operand(1)(values);
  // A divisor of zero is an optional field that is unset, so the result is not used.
  switch (kind_) {
    case Kind::add:
      return a + b;
    case Kind::subtract:
      return a - b;
    case Kind::multiply:
      return a * b;
    case Kind::divide:
      return b == 0 ? 0 : a / b;
    case Kind::divide_up:
      return b == 0 ? 0 : ceil_div(a, b);
    case Kind::both:
      return a != 0 && b != 0;
    case Kind::either:
      return a != 0 || b != 0;
    default:
      return a == b;
  }
}

Formula Formula::folded(const Values& values) const {
  if (kind_ == Kind::constant || (parts_->field != nullptr && field().per_call)) return *this;
  if (parts_->operands.empty()) return (*this)(values);
  return {kind_, operand(0).folded(values), operand(1).folded(values), operand(2).folded(values)};
}

std::string Formula::text(const FieldInfo* like) const {
  if (kind_ == Kind::constant) return like != nullptr ? like->text(value_) : std::to_string(value_);
  if (kind_ == Kind::function) return parts_->name;
  if (kind_ == Kind::field) return field().name;
  if (kind_ == Kind::is_set) return concat(field().name, " is set");
  const auto part = [this](int index, const FieldInfo* as = nullptr) {
    const Kind inner = operand(index).kind_;
    const bool is_whole =
        inner <= Kind::function || inner == Kind::divide_up || (inner == Kind::equal && kind_ > inner);
    return is_whole ? operand(index).text(as) : concat("(", operand(index).text(as), ")");
  };
  if (kind_ == Kind::divide_up) return concat("ceil(", part(0), " / ", part(1), ")");
  if (kind_ == Kind::choose) {
    if (operand(0).kind_ == Kind::is_set && operand(1).parts_ &&
        operand(1).parts_->field == &operand(0).field())
      return concat(part(1), " or ", part(2, like));
    return concat(part(1, like), " if ", part(0), " else ", part(2, like));
  }
  if (kind_ == Kind::equal) {
    const FieldInfo* left = operand(0).kind_ == Kind::field ? &operand(0).field() : nullptr;
    if (operand(1).is(0) && (left == nullptr || left->type == FieldType::flag))
      return concat("not ", part(0));
    return concat(part(0), " is ", part(1, left));
  }
  constexpr const char* kSigns[] = {" + ", " - ", " * ", " / ", "", "", " and ", " or "};
  return concat(part(0), kSigns[static_cast<int>(kind_) - static_cast<int>(Kind::add)], part(1));
}

std::string Formula::traced(const Values& values) const {
  if (kind_ == Kind::field && field().per_call && field().type == FieldType::integer) return field().name;
  if (kind_ == Kind::choose) return operand(operand(0)(values) != 0 ? 1 : 2).traced(values);
  if (kind_ < Kind::add || kind_ > Kind::divide_up) return std::to_string((*this)(values));
  const std::string a = operand(0).traced(values), b = operand(1).traced(values);
  if (kind_ == Kind::divide_up) return concat("((", a, " + (", b, " - 1)) // ", b, ")");
  constexpr const char* kSigns[] = {" + ", " - ", " * ", " // "};
  return concat("(", a, kSigns[static_cast<int>(kind_) - static_cast<int>(Kind::add)], b, ")");
}

}  // namespace cukiln::kit
