#include "grid.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <utility>
#include <vector>

namespace emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kLanes = 32;
constexpr int kCopyBytes = 16;
constexpr std::size_t kStackBytes = 128 << 10;

enum class Waiting { ForWarp, ForBlock, ForNextKernel };

[[noreturn]] void stop(const char* fault) {
  std::fprintf(stderr, "emulated block (%u, %u, %u): %s\n", blockIdx.x, blockIdx.y, blockIdx.z, fault);
  std::abort();
}

struct Copy {
  std::byte* to;
  const std::byte* from;
  int bytes;
  int group;
};

// A thread's fiber outlives kernels, since starting one costs more than most threads' work.
struct Thread {
  fiber own, scheduler;
  Waiting waiting = Waiting::ForNextKernel;
  void* brought = nullptr;
  void (*combine)(const Lanes&) = nullptr;
  std::deque<Copy> copies;  // which have yet to arrive
  int groups = 0;           // of copies, committed so far

  void wait(Waiting what) {
    waiting = what;
    scheduler = std::move(scheduler).resume();
  }
};

class Multiprocessor {
 public:
  void run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    while (threads_.size() < blockDim.x) add_thread();
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    for (unsigned i = 0; i < blocks; ++i) {
      const unsigned block = in_turn(i, blocks);
      blockIdx = dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
      shared_.assign(config.dynamicSmemBytes / sizeof(uint4), {~0U, ~0U, ~0U, ~0U});
      run_block();
    }
    // A kernel that lacks a barrier, or counts on the order of blocks, is wrong in one direction or the
    // other.
    backwards_ = (++launches_ * 0x9E3779B9U) >> 31 != 0;
  }

  Thread& current() { return threads_[threadIdx.x]; }
  std::span<std::byte> shared() { return std::as_writable_bytes(std::span(shared_)); }

  bool meet_block(bool vote) {
    votes_ |= vote;
    current().wait(Waiting::ForBlock);
    return last_votes_;
  }

  std::int64_t copied_bytes = 0;  // by the running kernel

 private:
  unsigned in_turn(unsigned index, unsigned count) const { return backwards_ ? count - 1 - index : index; }

  void add_thread() {
    Thread& thread = threads_.emplace_back();
    thread.own = fiber(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
                       [this, &thread](fiber&& scheduler) -> fiber {
                         thread.scheduler = std::move(scheduler);
                         while (true) {
                           (*kernel_)();
                           if (!thread.copies.empty()) stop("a thread ended without waiting for its copies");
                           thread.groups = 0;
                           thread.wait(Waiting::ForNextKernel);
                         }
                       });
  }

  void run_block() {
    const unsigned warps = blockDim.x / kLanes;
    for (unsigned at_barrier = warps; at_barrier > 0;) {
      at_barrier = 0;
      for (unsigned i = 0; i < warps; ++i)
        at_barrier += run_warp(in_turn(i, warps) * kLanes) == Waiting::ForBlock ? 1 : 0;
      if (at_barrier != 0 && at_barrier != warps) stop("some warps ended while others wait at a barrier");
      last_votes_ = std::exchange(votes_, false);
    }
  }

  // Runs a warp until it reaches a barrier or ends.
  Waiting run_warp(unsigned first) {
    const Thread& leader = threads_[first];
    while (true) {
      for (unsigned i = 0; i < kLanes; ++i) {
        threadIdx.x = first + in_turn(i, kLanes);
        fiber& own = current().own;
        own = std::move(own).resume();
      }
      Lanes lanes;
      for (unsigned i = 0; i < kLanes; ++i) {
        const Thread& lane = threads_[first + i];
        if (lane.waiting != leader.waiting || lane.combine != leader.combine)
          stop("the lanes of a warp wait at different places");
        lanes[i] = lane.brought;
      }
      if (leader.waiting != Waiting::ForWarp) return leader.waiting;
      leader.combine(lanes);
    }
  }

  std::deque<Thread> threads_;
  std::vector<uint4> shared_;
  const std::function<void()>* kernel_ = nullptr;
  unsigned launches_ = 0;
  bool backwards_ = false;
  bool votes_ = false, last_votes_ = false;  // at the barrier to come, and at the one before
};

Multiprocessor& multiprocessor = *new Multiprocessor;  // its fibers never end

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  multiprocessor.run(config, thread);
  ++counters.launches;
  counters.copied_bytes += std::exchange(multiprocessor.copied_bytes, 0);
}

void meet_warp(void* brought, void (*combine)(const Lanes&)) {
  Thread& thread = multiprocessor.current();
  thread.brought = brought;
  thread.combine = combine;
  thread.wait(Waiting::ForWarp);
}

bool meet_block(bool vote) { return multiprocessor.meet_block(vote); }

std::byte* dynamic_shared_memory() { return multiprocessor.shared().data(); }

void require_shared_vector(const std::byte* address) {
  const std::span<std::byte> shared = multiprocessor.shared();
  const auto offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(shared.data());
  if (offset >= shared.size() || offset % kCopyBytes != 0)
    stop("a vector is misaligned, or outside shared memory");
}

void start_copy(std::byte* to, const std::byte* from, int bytes) {
  require_shared_vector(to);
  if (reinterpret_cast<std::uintptr_t>(from) % kCopyBytes != 0) stop("a copy's source is misaligned");
  std::memset(to, 0xFF, kCopyBytes);
  multiprocessor.copied_bytes += bytes;
  Thread& thread = multiprocessor.current();
  thread.copies.push_back({to, from, bytes, thread.groups});
}

void commit_copies() { ++multiprocessor.current().groups; }

void wait_for_copies(int pending_groups) {
  Thread& thread = multiprocessor.current();
  for (; !thread.copies.empty() && thread.copies.front().group < thread.groups - pending_groups;
       thread.copies.pop_front()) {
    const Copy& copy = thread.copies.front();
    std::memset(copy.to, 0, kCopyBytes);
    std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

}  // namespace emulator
