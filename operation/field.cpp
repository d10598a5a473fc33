#include <algorithm>
#include <charconv>
#include <cukiln/operation/description.hpp>

namespace cukiln::kit {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<std::int64_t> parse_bits(const FieldInfo& info, std::string_view text) {
  switch (info.type) {
    case FieldType::integer:
      return parse_number<std::int64_t>(text);
    case FieldType::real:
      if (const auto real = parse_number<double>(text)) return to_bits(*real);
      break;
    case FieldType::flag:
      if (text == "true" || text == "false") return text == "true";
      break;
    case FieldType::choice:
      if (const auto found = std::find(info.choices.begin(), info.choices.end(), text);
          found != info.choices.end()) {
        return found - info.choices.begin();
      }
      break;
    case FieldType::dtype:
      try {
        return to_bits(parse_dtype(text));
      } catch (const Error&) {
        break;
      }
    case FieldType::pair:
      if (const std::size_t cross = text.find('x'); cross != std::string_view::npos) {
        const auto first = parse_number<std::int32_t>(text.substr(0, cross));
        const auto second = parse_number<std::int32_t>(text.substr(cross + 1));
        if (first && second) return to_bits(Pair{*first, *second});
      }
  }
  return std::nullopt;
}

}  // namespace

void FieldInfo::name_choices(std::initializer_list<std::string_view> spellings) {
  for (std::string_view spelled : spellings) {
    spelled.remove_prefix(spelled.find("kValue = ") + 9);
    spelled = spelled.substr(0, spelled.find_first_of(";]"));
    const std::size_t last = spelled.rfind("::");
    if (last == std::string_view::npos || spelled.find(')', last) != std::string_view::npos) break;
    enum_name = spelled.substr(0, last);
    enumerators.emplace_back(spelled.substr(last + 2));
  }
  require(!enumerators.empty(), name, " is of an enum that has no value 0");
  choices = enumerators;
}

std::int64_t FieldInfo::parse(std::string_view value) const {
  const std::optional<std::int64_t> bits = parse_bits(*this, value);
  if (!bits) fail(ErrorCode::invalid_argument, name, " is '", value, "'; expected ", accepted_text());
  return *bits;
}

std::string FieldInfo::text(std::int64_t bits) const {
  switch (type) {
    case FieldType::real: {
      char digits[32];
      return {digits, std::to_chars(digits, digits + sizeof digits, from_bits<double>(bits)).ptr};
    }
    case FieldType::flag:
      return bits != 0 ? "true" : "false";
    case FieldType::choice:
      if (bits >= 0 && bits < std::ssize(choices)) return choices[bits];
      break;
    case FieldType::dtype:
      return name_of(from_bits<DType>(bits));
    case FieldType::pair:
      return concat(from_bits<Pair>(bits)[0], "x", from_bits<Pair>(bits)[1]);
    case FieldType::integer:
      break;
  }
  return std::to_string(bits);
}

std::string FieldInfo::json(std::int64_t bits) const {
  if (type == FieldType::pair)
    return concat("[", from_bits<Pair>(bits)[0], ", ", from_bits<Pair>(bits)[1], "]");
  return type == FieldType::choice || type == FieldType::dtype ? concat('"', text(bits), '"') : text(bits);
}

bool FieldInfo::accepts(std::int64_t bits) const {
  if (!allowed.empty()) return std::find(allowed.begin(), allowed.end(), bits) != allowed.end();
  if (type == FieldType::integer)
    return bits >= min && bits <= max && (multiple == 1 || bits % multiple == 0);
  if (type == FieldType::pair) return from_bits<Pair>(bits)[0] > 0 && from_bits<Pair>(bits)[1] > 0;
  return type != FieldType::choice || (bits >= 0 && bits < std::ssize(choices));
}

std::string FieldInfo::accepted_text() const {
  std::string listed;
  const auto list = [&listed](const std::string& value) {
    listed += (listed.empty() ? "one of " : ", ") + value;
  };
  for (const std::int64_t bits : allowed) list(text(bits));
  if (allowed.empty()) std::for_each(choices.begin(), choices.end(), list);
  if (!listed.empty()) return listed;
  switch (type) {
    case FieldType::real:
      return "a number";
    case FieldType::flag:
      return "true or false";
    case FieldType::dtype:
      return "a dtype, such as bf16";
    case FieldType::pair:
      return "two positive integers, such as 128x128";
    default:
      return concat(multiple == 1 ? "an integer" : concat("a multiple of ", multiple), " from ", min,
                    max == std::numeric_limits<std::int64_t>::max() ? " up" : concat(" to ", max));
  }
}

}  // namespace cukiln::kit
