#include "core/io/guarded_mapping.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <system_error>

namespace moesaic {

// The signal handler walks a list of these without a lock, so they are reused and never freed.
struct MappedRange {
  std::atomic<void*> start{nullptr};  // The start is null while the entry is free.
  std::atomic<std::size_t> bytes{0};
  std::atomic<bool> faulted{false};
  MappedRange* next = nullptr;
};

namespace {

std::atomic<MappedRange*> first_range{nullptr};
struct sigaction earlier_bus_action;

bool replace_with_zeros(const void* address) {
  for (MappedRange* range = first_range; range != nullptr; range = range->next) {
    void* const start = range->start;
    const std::size_t bytes = range->bytes;
    const auto offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    if (start == nullptr || offset >= bytes) continue;
    range->faulted = true;
    return mmap(start, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

// On return the instruction that faulted runs again, and either reads a zero or meets the earlier action.
void on_bus_error(int number, siginfo_t* info, void* /*context*/) {
  const int interrupted_errno = errno;
  const bool is_fault = info->si_code > 0;  // Otherwise a process sent the signal.
  if (!is_fault || !replace_with_zeros(info->si_addr)) {
    sigaction(number, &earlier_bus_action, nullptr);
    if (!is_fault) raise(number);
  }
  errno = interrupted_errno;
}

void handle_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_bus_action);
}

MappedRange* register_range(void* start, std::size_t bytes) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  MappedRange* range = first_range;
  while (range != nullptr && range->start != nullptr) range = range->next;
  if (range == nullptr) {
    range = new MappedRange{.next = first_range};
    if (range->next == nullptr) handle_bus_errors();
    first_range = range;
  }
  range->faulted = false;
  range->bytes = bytes;
  range->start = start;
  return range;
}

}  // namespace

GuardedMapping::GuardedMapping(int descriptor, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  pages_ = {start, Unmap{bytes}};
  range_ = register_range(start, bytes);
}

GuardedMapping::~GuardedMapping() { range_->start = nullptr; }

bool GuardedMapping::faulted() const { return range_->faulted; }

}  // namespace moesaic
