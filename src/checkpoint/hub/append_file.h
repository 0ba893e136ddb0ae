#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "core/io/descriptor.h"

namespace moesaic::hub {

// Opens a file for appending, and creates it if it is missing. Faults are Errors with the path and the
// system's reason.
class AppendFile {
 public:
  explicit AppendFile(std::filesystem::path path);

  std::uint64_t size() const;
  void append(std::string_view bytes);
  void clear();
  void flush_to_disk();

  // Takes the flock() that Python's filelock takes, until this object ends. Returns false if another process
  // holds it.
  bool try_lock();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  Descriptor descriptor_;
};

}  // namespace moesaic::hub
