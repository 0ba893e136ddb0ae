#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>

#include "core/io/descriptor.h"

// Every result goes to standard output through here, so that none is lost in silence.
namespace moesaic {

// This is not an Error, since a command must not catch it and go on.
class OutputLost : public std::runtime_error {
 public:
  explicit OutputLost(int error_number);
};

// The program calls this before it opens anything. It fills those of descriptors 0, 1 and 2 that are closed,
// so that no file or socket gets their numbers. It also makes a closed pipe and a limit on file sizes fail a
// write, and not end the process without a word.
void guard_standard_streams();

// These write at once, without a buffer, or throw OutputLost.
void write_output(std::string_view text);
template <typename... Args>
void print_output(fmt::format_string<Args...> format, Args&&... args) {
  write_output(fmt::format(format, std::forward<Args>(args)...));
}

// Writes nothing, and throws OutputLost if a write is already sure to fail.
void check_output();
// Throws OutputLost for a fault that a file system reports only on closing, as NFS does.
void finish_output();

// Guards long work whose result is still to be written. It calls check_output(), and while it lives it ends
// the process, with a line and status 1, as soon as the output's reader has gone.
class OutputWatch {
 public:
  OutputWatch();
  ~OutputWatch();
  OutputWatch(const OutputWatch&) = delete;
  OutputWatch& operator=(const OutputWatch&) = delete;

 private:
  Descriptor stop_;  // an eventfd
  std::thread watcher_;
};

}  // namespace moesaic
