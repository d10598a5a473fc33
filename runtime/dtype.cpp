#include <cukiln/dtype.hpp>
#include <cukiln/error.hpp>
#include <iterator>
#include <string>

namespace cukiln {
namespace {

struct DTypeNames {
  const char* name;
  const char* device_type;
  const char* torch_name;
  const char* other_name;
};

constexpr DTypeNames kDTypeNames[] = {
    {"f32", "float", "float32", "fp32"},
    {"f16", "cukiln::f16", "float16", "fp16"},
    {"bf16", "cukiln::bf16", "bfloat16", "bf16"},
    {"f64", "double", "float64", "fp64"},
    {"e4m3", "cukiln::e4m3", "float8_e4m3fn", "fp8_e4m3"},
    {"e5m2", "cukiln::e5m2", "float8_e5m2", "fp8_e5m2"},
    {"i8", "signed char", "int8", "i8"},
    {"u8", "unsigned char", "uint8", "u8"},
    {"i16", "short", "int16", "i16"},
    {"u16", "unsigned short", "uint16", "u16"},
    {"i32", "int", "int32", "i32"},
    {"u32", "unsigned", "uint32", "u32"},
    {"i64", "long", "int64", "i64"},
    {"u64", "unsigned long", "uint64", "u64"},
    {"bool", "bool", "bool", "boolean"},
    {"e2m1", "cukiln::e2m1x2", "float4_e2m1fn_x2", "fp4_e2m1"},
    {"ue8m0", "cukiln::ue8m0", "float8_e8m0fnu", "e8m0"},
};

}  // namespace

const char* name_of(DType dtype) { return kDTypeNames[static_cast<int>(dtype)].name; }

const char* device_type_of(DType dtype) { return kDTypeNames[static_cast<int>(dtype)].device_type; }

DType parse_dtype(std::string_view name) {
  std::string known;
  for (const DTypeNames& names : kDTypeNames) {
    if (name == names.name || name == names.torch_name || name == names.other_name) {
      return static_cast<DType>(&names - std::begin(kDTypeNames));
    }
    known.append(known.empty() ? "" : ", ").append(names.name);
  }
  throw Error(ErrorCode::invalid_argument,
              "unknown dtype '" + std::string(name) + "'; expected one of " + known);
}

}  // namespace cukiln
