#pragma once

#include <cstddef>
#include <memory>

#include "core/memory/allocation.h"

namespace moesaic {

struct MappedRange;

// A read-only mapping of a file that cannot kill the process. Where a read would raise SIGBUS, because the
// file was truncated or its disk failed, the whole mapping turns into zeros and faulted() becomes true.
class GuardedMapping {
 public:
  // Throws std::system_error.
  GuardedMapping(int descriptor, std::size_t bytes);
  ~GuardedMapping();
  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;

  const std::byte* data() const { return static_cast<const std::byte*>(pages_.get()); }
  bool faulted() const;

 private:
  std::unique_ptr<void, Unmap> pages_;
  MappedRange* range_ = nullptr;
};

}  // namespace moesaic
