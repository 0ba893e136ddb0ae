#include "device_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "core/arithmetic.h"

namespace emulator {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kGrowthBytes = std::size_t{1} << 20;

struct Arena {
  std::map<std::size_t, std::size_t> blocks;  // from offset to size
  std::size_t used_bytes = 0;                 // at the most, so far
};

std::byte* const addresses = static_cast<std::byte*>(
    mmap(nullptr, kMaxDevices* kMemoryBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
std::mutex mutex;
std::array<Arena, kMaxDevices> arenas;
int accessible = 0;

std::byte* start_of(int device) { return addresses + device * kMemoryBytes; }

void protect(int device, int rights) {
  if (mprotect(start_of(device), arenas[device].used_bytes, rights) == 0) return;
  std::perror("emulated device memory");
  std::abort();
}

}  // namespace

int owner_of(const void* address) {
  const std::size_t device =
      (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(addresses)) /
      kMemoryBytes;
  return device < kMaxDevices ? static_cast<int>(device) : -1;
}

MemoryAccess::MemoryAccess(int device) : lock_(mutex), device_(device) {
  if (device == accessible) return;
  protect(accessible, PROT_NONE);
  protect(accessible = device, PROT_READ | PROT_WRITE);
}

std::byte* MemoryAccess::allocate(std::size_t bytes) {
  Arena& arena = arenas[device_];
  bytes = moesaic::round_up(bytes, kAlignment);
  std::size_t offset = 0;
  for (const auto& [start, size] : arena.blocks) {
    if (start - offset >= bytes) break;
    offset = start + size;
  }
  if (bytes > kMemoryBytes - offset) return nullptr;
  arena.blocks[offset] = bytes;
  if (offset + bytes > arena.used_bytes) {
    arena.used_bytes = moesaic::round_up(offset + bytes, kGrowthBytes);
    protect(device_, PROT_READ | PROT_WRITE);
  }
  return start_of(device_) + offset;
}

void MemoryAccess::release(void* block) {
  arenas[device_].blocks.erase(static_cast<std::byte*>(block) - start_of(device_));
}

}  // namespace emulator
