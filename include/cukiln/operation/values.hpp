// The named scalars of an operation, and what one call or one model sets them to.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <type_traits>

namespace cukiln::kit {

using Pair = std::array<std::int32_t, 2>;

/// Every value is kept in 64 bits, so that a call can be compared and hashed without allocating.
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

template <class T>
class Field;

/// The values of one operation's fields. An unset field reads as zero, or a tunable as its default.
class Values {
 public:
  /// What a call reserves on the stack. Only the fields in use are touched.
  static constexpr int kMaxFields = 256;
  using Mask = std::bitset<kMaxFields>;

  Values() : Values(kMaxFields) {}
  explicit Values(int fields) : size_(fields) { std::fill_n(bits_, size_, 0); }
  Values(const Values& other) { *this = other; }
  Values& operator=(const Values& other) {
    if (this == &other) return *this;
    present_ = other.present_;
    size_ = other.size_;
    std::copy_n(other.bits_, size_, bits_);
    return *this;
  }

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

  bool has(int index) const { return present_[index]; }
  const Mask& present() const { return present_; }
  std::int64_t bits(int index) const { return bits_[index]; }
  void set_bits(int index, std::int64_t bits) {
    present_[index] = true;
    bits_[index] = bits;
  }
  void clear(int index, std::int64_t reads_as = 0) {
    present_[index] = false;
    bits_[index] = reads_as;
  }

 private:
  Mask present_;
  int size_ = 0;
  union {
    std::int64_t bits_[kMaxFields];
  };
};

}  // namespace cukiln::kit
