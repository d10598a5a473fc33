#pragma once

#include <gtest/gtest.h>

#include <cukiln/error.hpp>
#include <initializer_list>
#include <string_view>

namespace cukiln::test {

/// Succeeds when `action` throws an Error with this code whose message holds every fragment.
template <class Action>
::testing::AssertionResult fails_with(Action&& action, ErrorCode code,
                                      std::initializer_list<std::string_view> fragments = {}) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() != code) {
      return ::testing::AssertionFailure() << "threw " << name_of(error.code()) << ": " << error.what();
    }
    for (std::string_view fragment : fragments) {
      if (std::string_view(error.what()).find(fragment) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "no \"" << fragment << "\" in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace cukiln::test
