#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <string_view>

namespace laneway::test {

// Whether `action` throws an `Expected` with `phrase` in its message.
template <typename Expected, typename Action>
testing::AssertionResult throws(const Action& action, std::string_view phrase = "") {
  try {
    action();
  } catch (const std::exception& error) {
    if (dynamic_cast<const Expected*>(&error) == nullptr) {
      return testing::AssertionFailure() << "it threw another type of error: " << error.what();
    }
    return testing::AssertionResult(std::string_view(error.what()).find(phrase) != std::string_view::npos)
           << "its message is: " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

}  // namespace laneway::test
