#include "core/memory/allocation_reserve.h"

#include <sys/mman.h>

#include <atomic>
#include <exception>
#include <new>

#include "core/memory/memory_budget.h"

namespace moesaic {
namespace {

// The block's pages are never touched, so it counts against the process's limits and takes no memory.
class ReservedBlock {
 public:
  void refill() {
    if (start_ != nullptr) return;
    void* const start = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void* absent = nullptr;
    if (start != MAP_FAILED && !start_.compare_exchange_strong(absent, start)) munmap(start, kBytes);
  }

  bool spend() {
    void* const start = start_.exchange(nullptr);
    return start != nullptr && munmap(start, kBytes) == 0;
  }

 private:
  static constexpr std::size_t kBytes = std::size_t{16} << 20;
  std::atomic<void*> start_{nullptr};
};

ReservedBlock reserve_for_anyone;
ReservedBlock last_reserve;

// A request's own work can survive a bad_alloc, so it must not use up the last block.
void spend_reserve() {
  const bool can_fail = MemoryAccount::current() != nullptr && std::uncaught_exceptions() == 0;
  if (!reserve_for_anyone.spend() && (can_fail || !last_reserve.spend())) throw std::bad_alloc();
}

}  // namespace

void refill_allocation_reserve() {
  last_reserve.refill();
  reserve_for_anyone.refill();
  std::set_new_handler(spend_reserve);
}

}  // namespace moesaic
