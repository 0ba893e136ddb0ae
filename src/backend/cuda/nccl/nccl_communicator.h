#pragma once

#include <functional>
#include <memory>
#include <span>

#include "backend/cuda/nccl/nccl_api.h"
#include "backend/cuda/runtime.h"

namespace moesaic::cuda {

// This is one rank's NCCL communicator. None of its calls blocks inside NCCL: every wait is a loop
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
  ~NcclCommunicator() { abort(); }

  // Puts the messages into the stream as one group, so their order cannot make ranks wait for each other.
  void enqueue(std::span<const Message> sends, std::span<const Message> receives, cudaStream_t stream);
  void synchronize(cudaStream_t stream);
  // A wait for the communicator's work must call this. It returns whether no call of NCCL's is in progress.
  bool poll();

 private:
  class Aborts;

  void abort();

  const std::shared_ptr<Aborts> aborts_;
  const nccl::Library& library_;
  const std::function<void()> watch_;
  // Unlike ncclCommDestroy, aborting does not wait for ranks that may be gone.
  std::unique_ptr<nccl::NcclCommunicator, decltype(nccl::Functions::comm_abort)> comm_;
};

}  // namespace moesaic::cuda
