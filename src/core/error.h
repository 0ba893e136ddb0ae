#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace moesaic {

// An Error is a fault that the user can mend. Its message is one line that names the file, tensor, flag or
// field.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The server is too busy now, so the same request may succeed later.
class Overloaded : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace moesaic
