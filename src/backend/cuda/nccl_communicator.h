#pragma once

#include <functional>
#include <span>

#include "backend/cuda/nccl_api.h"
#include "backend/cuda/runtime.h"

namespace moesaic::cuda {

// One rank's NCCL communicator, with a stream. None of its calls blocks inside NCCL: every wait is a loop
// that calls `watch`. If that throws, or NCCL fails, the communicator is aborted, which ends its kernels.
class NcclCommunicator {
 public:
  struct Message {
    int peer;
    std::byte* data;
    std::size_t bytes;
  };

  static nccl::UniqueId make_id(const nccl::Library& library);

  // Connects the current device, and returns when all ranks have come.
  NcclCommunicator(const nccl::Library& library, nccl::UniqueId id, int ranks, int rank,
                   std::function<void()> watch);

  cudaStream_t stream() const { return stream_.get(); }
  // Puts the messages into the stream as one group, so their order cannot make ranks wait for each other.
  void enqueue(std::span<const Message> sends, std::span<const Message> receives);
  void synchronize();

 private:
  // Waits until NCCL has no call in progress, and then until `done()`.
  void wait(const std::function<bool()>& done);

  const nccl::Library& library_;
  const std::function<void()> watch_;
  const Stream stream_ = make_stream();
  // Unlike ncclCommDestroy, aborting does not wait for ranks that may be gone.
  std::unique_ptr<nccl::NcclCommunicator, decltype(nccl::Functions::comm_abort)> comm_;
};

}  // namespace moesaic::cuda
