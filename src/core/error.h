#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace moesaic {

// A fault that the user can mend. Its message is one line that names the file, tensor, flag or field.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A refusal that may not hold a moment later.
class Overloaded : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace moesaic
