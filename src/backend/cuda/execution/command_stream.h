#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "backend/cuda/runtime.h"
#include "program/backend.h"

namespace moesaic::cuda {

class CommandStream;

// A fence is a place in a command stream that the host can wait for.
class Fence final : public Event::Source {
 public:
  explicit Fence(CommandStream& stream) : stream_(stream) {}

  // Moves the fence behind all that has been enqueued.
  void record();
  bool done() const override;
  void wait() const override;

 private:
  CommandStream& stream_;
  CudaEvent event_ = make_event();
  std::uint64_t number_ = 0;
};

// A CommandStream is the stream that a program runs on. It numbers its fences, so that one wait also tells
// the host of all earlier work, which it then never asks the device about.
class CommandStream {
 public:
  // A CUDA graph's independent kernels branch off onto these.
  struct Branch {
    Stream stream = make_stream();
    CudaEvent done = make_event();
  };

  cudaStream_t get() const { return stream_.get(); }

  // All that is enqueued now comes before the fence with this number.
  std::uint64_t next_fence() const { return recorded_ + 1; }
  bool has_passed(std::uint64_t fence) const { return fence <= passed_; }
  void synchronize();

  const CudaEvent fork = make_event();
  const std::array<Branch, 3> branches;
  std::function<void()> watch;  // see DeviceAccess::set_watch()

 private:
  friend class Fence;

  const Stream stream_ = make_stream();
  std::uint64_t recorded_ = 0;
  std::uint64_t passed_ = 0;
  Fence end_{*this};
};

}  // namespace moesaic::cuda
