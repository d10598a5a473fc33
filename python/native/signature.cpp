#include "signature.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <cukiln/detail/text.hpp>
#include <map>
#include <memory>

namespace cukiln::python {
namespace {

/// Splits the last parenthesised list at its outermost commas. Empty if the name is not mangled.
std::vector<std::string> parameter_types(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return {};
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  const std::string_view text = demangled ? demangled.get() : "";
  std::vector<std::string> types;
  std::size_t end = text.size() - 1;
  int depth = 0;
  for (std::size_t at = text.size(); at-- > 0;) {
    depth += (text[at] == ')' || text[at] == '>') - (text[at] == '(' || text[at] == '<');
    if (depth != 0 && (depth != 1 || text[at] != ',')) continue;
    const std::size_t start = text.find_first_not_of(' ', at + 1);
    types.emplace(types.begin(), text.substr(start, end - start));
    if (depth == 0) break;
    end = at;
  }
  return types;
}

std::string_view unqualified(std::string_view type) {
  for (const std::string_view qualifier : {" restrict", " const", " volatile"}) {
    if (type.ends_with(qualifier)) return unqualified(type.substr(0, type.size() - qualifier.size()));
  }
  return type;
}

std::optional<DType> dtype_of(std::string_view type) {
  static const std::map<std::string_view, DType> known = {{"float", DType::f32},
                                                          {"double", DType::f64},
                                                          {"cukiln::f16", DType::f16},
                                                          {"__half", DType::f16},
                                                          {"cukiln::bf16", DType::bf16},
                                                          {"__nv_bfloat16", DType::bf16},
                                                          {"cutlass::half_t", DType::f16},
                                                          {"cutlass::bfloat16_t", DType::bf16},
                                                          {"cukiln::e4m3", DType::e4m3},
                                                          {"__nv_fp8_e4m3", DType::e4m3},
                                                          {"cukiln::e5m2", DType::e5m2},
                                                          {"__nv_fp8_e5m2", DType::e5m2},
                                                          {"cukiln::e2m1x2", DType::e2m1},
                                                          {"__nv_fp4x2_e2m1", DType::e2m1},
                                                          {"cukiln::ue8m0", DType::ue8m0},
                                                          {"__nv_fp8_e8m0", DType::ue8m0},
                                                          {"signed char", DType::i8},
                                                          {"unsigned char", DType::u8},
                                                          {"short", DType::i16},
                                                          {"unsigned short", DType::u16},
                                                          {"int", DType::i32},
                                                          {"unsigned int", DType::u32},
                                                          {"long", DType::i64},
                                                          {"unsigned long", DType::u64},
                                                          {"long long", DType::i64},
                                                          {"unsigned long long", DType::u64},
                                                          {"bool", DType::boolean}};
  const auto found = known.find(unqualified(type));
  return found == known.end() ? std::nullopt : std::optional(found->second);
}

void classify(std::string_view type, KernelParameter& parameter) {
  using Kind = KernelParameter::Kind;
  type = unqualified(type);
  if (type.ends_with('*')) {
    parameter.kind = Kind::pointer;
    const std::optional<DType> element = dtype_of(type.substr(0, type.size() - 1));
    if (element && (*element <= DType::e5m2 || size_of(*element) > 1)) parameter.element = element;
  } else if (const std::optional<DType> dtype = dtype_of(type); dtype == DType::boolean) {
    parameter.kind = Kind::boolean;
  } else if (dtype == DType::f32 || dtype == DType::f64) {
    parameter.kind = Kind::real;
  } else if (dtype == DType::e2m1) {
    return;
  } else if (dtype && is_floating(*dtype)) {
    parameter.kind = Kind::narrow_real;
    parameter.element = dtype;
  } else if (dtype) {
    parameter.kind = type.starts_with("unsigned") ? Kind::unsigned_integer : Kind::signed_integer;
  }
}

}  // namespace

std::vector<KernelParameter> parameters_of(const Binary& binary) {
  const std::vector<std::uint32_t>& sizes = binary.resources.parameter_bytes;
  const std::vector<std::string> types = parameter_types(binary.symbol);
  const bool typed = types.size() == sizes.size();
  std::vector<KernelParameter> parameters(sizes.size());
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    KernelParameter& parameter = parameters[index];
    parameter.bytes = sizes[index];
    if (typed) classify(types[index], parameter);
    parameter.label = detail::concat("argument ", index, " (",
                                     typed ? types[index] : detail::concat(sizes[index], " bytes"), ") of ",
                                     binary.instantiation);
  }
  return parameters;
}

}  // namespace cukiln::python
