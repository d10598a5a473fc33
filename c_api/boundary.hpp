// What every function of the C interface does on the way in and out.
#pragma once

#include <cukiln/cukiln.h>
#include <cxxabi.h>

#include <algorithm>
#include <cstring>
#include <cukiln/detail/text.hpp>
#include <cukiln/runtime.hpp>

struct cukiln_runtime {
  std::shared_ptr<cukiln::Runtime> shared;
};

namespace cukiln::c_api {

/// Keeps the exception being handled as this thread's last failure.
cukiln_status record_failure() noexcept;

template <class Body>
cukiln_status guarded(const Body& body) {
  try {
    body();
    return CUKILN_OK;
  } catch (const abi::__forced_unwind&) {
    // A cancelled thread must go on unwinding.
    throw;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T* not_null(T* pointer, const char* name) {
  detail::require(pointer != nullptr, name, " is NULL; expected a valid pointer");
  return pointer;
}

inline Runtime& runtime_of(const cukiln_runtime* runtime) { return *not_null(runtime, "runtime")->shared; }

/// Stores a new handle holding what `make` returns, or null if that fails.
template <class Handle, class Make>
cukiln_status create(Handle** place, const Make& make) {
  return guarded([&] {
    *not_null(place, "the place for the new handle") = nullptr;
    *place = new Handle(make());
  });
}

template <class Struct>
void check_struct_size(const Struct& given, const char* name) {
  detail::require(given.struct_size >= sizeof(Struct), name, ".struct_size is ", given.struct_size,
                  "; expected ", sizeof(Struct), ", as its _INIT macro sets it");
}

/// A struct of a later release is accepted as long as it leaves the later fields zero.
template <class Struct>
const Struct& checked_input(const Struct& given, const char* name) {
  check_struct_size(given, name);
  const auto* const bytes = reinterpret_cast<const char*>(&given);
  detail::require(
      std::all_of(bytes + sizeof(Struct), bytes + given.struct_size, [](char byte) { return byte == 0; }),
      name, " sets a field of a later release than this one, ", cukiln_version());
  return given;
}

/// For a struct that has grown since it had `first_size`. The fields that a caller lacks are zero.
template <class Struct>
Struct grown_input(const Struct& given, std::size_t first_size, const char* name) {
  if (given.struct_size != first_size) return checked_input(given, name);
  Struct whole{};
  std::memcpy(&whole, &given, first_size);
  return whole;
}

/// The strings before the first null.
std::vector<std::string> read_list(const char* const* list);

}  // namespace cukiln::c_api
