#pragma once

#include "backend/cuda/execution/cuda_executable.h"
#include "backend/cuda/kernels/dispatch/padded_dispatch.h"
#include "backend/cuda/nccl/nccl_exchange.h"

namespace moesaic::cuda {

// A PaddedDispatcher enqueues dispatches and combines that the host has no part in. Every rank gets all
// tokens, and returns a row for every pair, of which only those of its own experts mean anything.
class PaddedDispatcher {
 public:
  PaddedDispatcher(NcclExchange& exchange, const CudaExecutable& executable, std::size_t scratch_bytes);

  void dispatch(const op::MoeDispatch& op, const RowCounts& bound);
  void combine(const op::MoeCombine& op);

 private:
  std::byte* take(std::size_t bytes);
  std::int32_t* take_words(int count) {
    return reinterpret_cast<std::int32_t*>(take(count * sizeof(std::int32_t)));
  }

  NcclExchange& exchange_;
  const CudaExecutable& executable_;
  const std::size_t scratch_bytes_;
  const DeviceBlock scratch_;

  // The last dispatch has set these.
  std::size_t taken_ = 0;
  PaddedDispatch dispatch_;
};

}  // namespace moesaic::cuda
