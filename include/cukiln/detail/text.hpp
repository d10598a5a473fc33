#pragma once

#include <cukiln/dtype.hpp>
#include <cukiln/error.hpp>
#include <string>
#include <type_traits>

namespace cukiln::detail {

template <class Piece>
void append_text(std::string& text, const Piece& piece) {
  if constexpr (std::is_same_v<Piece, DType>) {
    text += name_of(piece);
  } else if constexpr (std::is_arithmetic_v<Piece> && !std::is_same_v<Piece, char>) {
    text += std::to_string(piece);
  } else {
    text += piece;
  }
}

template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string text;
  (append_text(text, pieces), ...);
  return text;
}

template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Pieces&... message) {
  throw Error(code, concat(message...));
}

/// Throws invalid_argument. The message is built only then, so a check that passes allocates nothing.
template <class... Pieces>
void require(bool condition, const Pieces&... message) {
  if (!condition) fail(ErrorCode::invalid_argument, message...);
}

}  // namespace cukiln::detail
