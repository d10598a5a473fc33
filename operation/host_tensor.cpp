#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <cukiln/host_tensor.hpp>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>
#include <vector>

namespace cukiln::host {
namespace {

/// A float format narrower than f32.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  unsigned sign_bit;
  unsigned largest_code;
  bool has_infinity;
  bool saturates;

  float value_of(unsigned code) const {
    const unsigned magnitude = code & (sign_bit - 1);
    const unsigned unit = 1U << mantissa_bits;
    float value = std::numeric_limits<float>::quiet_NaN();
    if (magnitude < unit) {
      value = std::ldexp(static_cast<float>(magnitude), 1 - bias - mantissa_bits);
    } else if (magnitude <= largest_code) {
      value = std::bit_cast<float>((magnitude << (23 - mantissa_bits)) + ((127U - bias) << 23));
    } else if (has_infinity && magnitude == largest_code + 1) {
      value = std::numeric_limits<float>::infinity();
    }
    return (code & sign_bit) != 0 ? -value : value;
  }

  unsigned code_of(float value) const {
    if (std::isnan(value)) return sign_bit - 1;
    const auto word = std::bit_cast<std::uint32_t>(std::fabs(value));
    const int dropped = 23 - mantissa_bits;
    unsigned code = 0;
    if (word < (128U - bias) << 23) {
      code = static_cast<unsigned>(std::nearbyint(std::ldexp(std::fabs(value), bias - 1 + mantissa_bits)));
    } else {
      const std::uint32_t rebased = word - ((127U - bias) << 23);
      code = (rebased + (1U << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    }
    return std::min(code, largest_code + (saturates ? 0 : 1)) | (std::signbit(value) ? sign_bit : 0);
  }
};

constexpr SmallFloat kF16{10, 15, 0x8000, 0x7BFF, true, false};
constexpr SmallFloat kBf16{7, 127, 0x8000, 0x7F7F, true, false};
constexpr SmallFloat kE4m3{3, 7, 0x80, 0x7E, false, true};
constexpr SmallFloat kE5m2{2, 15, 0x80, 0x7B, true, true};

/// Calls `use(Stored{}, format)`, where the format is null unless the type is a small float.
template <class Use>
auto with_storage(DType dtype, Use use) {
  switch (dtype) {
    case DType::f32:
      return use(float{}, nullptr);
    case DType::f16:
      return use(std::uint16_t{}, &kF16);
    case DType::bf16:
      return use(std::uint16_t{}, &kBf16);
    case DType::f64:
      return use(double{}, nullptr);
    case DType::e4m3:
      return use(std::uint8_t{}, &kE4m3);
    case DType::e5m2:
      return use(std::uint8_t{}, &kE5m2);
    case DType::i8:
      return use(std::int8_t{}, nullptr);
    case DType::i16:
      return use(std::int16_t{}, nullptr);
    case DType::u16:
      return use(std::uint16_t{}, nullptr);
    case DType::i32:
      return use(std::int32_t{}, nullptr);
    case DType::u32:
      return use(std::uint32_t{}, nullptr);
    case DType::i64:
      return use(std::int64_t{}, nullptr);
    case DType::u64:
      return use(std::uint64_t{}, nullptr);
    default:
      return use(std::uint8_t{}, nullptr);
  }
}

char* row_start(const TensorView& view, std::int64_t row) {
  std::int64_t offset = 0;
  for (int axis = view.rank - 2; axis >= 0; --axis) {
    offset += row % view.shape[axis] * view.strides[axis];
    row /= view.shape[axis];
  }
  return static_cast<char*>(view.data) + offset * size_of(view.dtype);
}

std::int64_t row_length(const TensorView& view) { return view.rank == 0 ? 1 : view.shape[view.rank - 1]; }
std::int64_t element_step(const TensorView& view) { return view.rank == 0 ? 1 : view.strides[view.rank - 1]; }

/// The same elements with the axes from the widest stride to the narrowest.
TensorView in_memory_order(const TensorView& view) {
  std::vector<int> axes(view.rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::stable_sort(axes.begin(), axes.end(), [&](int a, int b) { return view.strides[a] > view.strides[b]; });
  TensorView sorted = view;
  for (int axis = 0; axis < view.rank; ++axis) {
    sorted.shape[axis] = view.shape[axes[axis]];
    sorted.strides[axis] = view.strides[axes[axis]];
  }
  return sorted;
}

void copy_run(const char* from, std::int64_t from_step, char* to, std::int64_t to_step, std::int64_t count,
              std::int64_t bytes) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * bytes);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_step * bytes, from + i * from_step * bytes, bytes);
}

}  // namespace

double decode(DType dtype, const void* element) {
  if (dtype == DType::ue8m0) {
    const int code = *static_cast<const std::uint8_t*>(element);
    return code == 255 ? NAN : std::ldexp(1.0, code - 127);
  }
  return with_storage(dtype, [element](auto stored, auto format) -> double {
    std::memcpy(&stored, element, sizeof stored);
    if constexpr (std::is_null_pointer_v<decltype(format)>) {
      return static_cast<double>(stored);
    } else {
      return format->value_of(stored);
    }
  });
}

void encode(DType dtype, double value, void* element) {
  if (dtype == DType::ue8m0) {
    const double exponent = std::clamp(std::ceil(std::log2(std::fabs(value))) + 127, 0.0, 254.0);
    *static_cast<std::uint8_t*>(element) = std::isnan(value) ? 255 : static_cast<std::uint8_t>(exponent);
    return;
  }
  with_storage(dtype, [value, element](auto stored, auto format) {
    if constexpr (std::is_null_pointer_v<decltype(format)>) {
      stored = static_cast<decltype(stored)>(value);
    } else {
      stored = format->code_of(static_cast<float>(value));
    }
    std::memcpy(element, &stored, sizeof stored);
  });
}

float round_to(DType dtype, float value) {
  std::uint64_t element = 0;
  encode(dtype, value, &element);
  return static_cast<float>(decode(dtype, &element));
}

void for_each_row(const TensorView& view, const std::function<void(char*, std::int64_t)>& visit) {
  const std::int64_t rows = view.numel() == 0 ? 0 : view.numel() / row_length(view);
  for (std::int64_t row = 0; row < rows; ++row) visit(row_start(view, row), row);
}

void copy(const TensorView& source, const TensorView& destination) {
  if (source.dtype != destination.dtype ||
      !std::equal(source.shape, source.shape + std::max(source.rank, 0), destination.shape,
                  destination.shape + std::max(destination.rank, 0))) {
    throw Error(ErrorCode::invalid_argument, "a copy needs two tensors of the same dtype and shape");
  }
  for_each_row(source, [&](const char* from, std::int64_t row) {
    copy_run(from, element_step(source), row_start(destination, row), element_step(destination),
             row_length(source), size_of(source.dtype));
  });
}

// SplitMix64 and Box-Muller: the standard library's distributions differ between implementations.
std::uint64_t Random::bits() {
  std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
  return mixed ^ mixed >> 31;
}

std::int64_t Random::integer(std::int64_t low, std::int64_t high) {
  return high <= low ? low : low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low));
}

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

double Random::normal(double mean, double deviation) {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return mean + deviation * radius * std::cos(2 * std::numbers::pi * uniform());
}

void Random::fill(const TensorView& view, const std::function<double()>& draw) {
  // So that the bytes repeat, whatever the order of the axes.
  const TensorView ordered = view.numel() > kPeriod ? in_memory_order(view) : view;
  const std::int64_t bytes = size_of(ordered.dtype);
  const std::int64_t period = std::min(ordered.numel(), kPeriod);
  std::vector<char> drawn(period * bytes);
  for (std::int64_t i = 0; i < period; ++i) encode(ordered.dtype, draw(), &drawn[i * bytes]);
  const std::int64_t length = ordered ? row_length(ordered) : 0;
  for_each_row(ordered, [&](char* start, std::int64_t row) {
    for (std::int64_t done = 0; done < length;) {
      const std::int64_t from = (row * length + done) % period;
      const std::int64_t count = std::min(length - done, period - from);
      copy_run(&drawn[from * bytes], 1, start + done * element_step(ordered) * bytes, element_step(ordered),
               count, bytes);
      done += count;
    }
  });
}

void Random::fill_normal(const TensorView& view, double mean, double deviation) {
  fill(view, [&] { return normal(mean, deviation); });
}

void Random::fill_uniform(const TensorView& view, double low, double high) {
  fill(view, [&] { return uniform(low, high); });
}

void Random::fill_integers(const TensorView& view, std::int64_t low, std::int64_t high) {
  fill(view, [&] { return static_cast<double>(integer(low, high)); });
}

}  // namespace cukiln::host
