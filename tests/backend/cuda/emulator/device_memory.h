#pragma once

#include <cstddef>
#include <mutex>

namespace emulator {

inline constexpr int kMaxDevices = 4;
inline constexpr std::size_t kMemoryBytes = std::size_t{8} << 30;  // of each

// Returns the device whose memory this is, or -1 for the host's.
int owner_of(const void* address);

// Only one device's memory is accessible at a time, so a kernel that touches another's ends in a
// segmentation fault. While one of these lives, it is the given device's.
class MemoryAccess {
 public:
  explicit MemoryAccess(int device);

  // Returns null if there is no room.
  std::byte* allocate(std::size_t bytes);
  void release(void* block);

 private:
  const std::lock_guard<std::mutex> lock_;
  const int device_;
};

}  // namespace emulator
