#pragma once

#include <vector>

#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/nccl/nccl_communicator.h"
#include "comm/transfer.h"

namespace moesaic::cuda {

// An NcclExchange turns one rank's part of a transfer into one group of NCCL's sends and receives. It packs
// rows that do not lie together in staging memory.
class NcclExchange {
 public:
  // The staging memory must hold one transfer's sends and receives. Equal sends to neighbouring ranks count
  // once.
  NcclExchange(NcclCommunicator& communicator, Rank rank, std::size_t staging_bytes);

  const Rank& rank() const { return rank_; }

  // NCCL joins two ranks, and takes memory for that, when they first exchange something. So all do it here,
  // which also shows that bytes arrive.
  void warm_up();
  // Both views are of device memory. All transfers must go to one stream, since they share the staging
  // memory.
  void enqueue(const comm::Transfer& transfer, BufferView from, BufferView to, cudaStream_t stream);

 private:
  using Message = NcclCommunicator::Message;

  // These two return where the message lies, and note the moves that it needs.
  std::byte* pack(const comm::SendList& send_list, BufferView from);
  std::byte* unpack(const comm::SendList& send_list, BufferView to);
  // Reserves staging memory for the message, and calls `visit(run, the run's part of that memory)`.
  template <typename Visit>
  std::byte* stage(const comm::SendList& send_list, Visit visit);

  NcclCommunicator& communicator_;
  const Rank rank_;
  const std::size_t staging_bytes_;
  const DeviceBlock staging_;

  // These belong to one transfer, and are kept so that a step does not allocate.
  std::size_t staged_ = 0;
  comm::SendList out_, in_, last_sent_;
  std::vector<Message> sends_, receives_;
  std::vector<Move> packing_, unpacking_;
};

}  // namespace moesaic::cuda
