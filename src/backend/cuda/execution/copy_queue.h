#pragma once

#include <array>
#include <cstdint>

#include "backend/cuda/execution/command_stream.h"
#include "backend/cuda/kernels/memory.h"

namespace moesaic::cuda {

// A CopyQueue collects the small copies between two launches, and makes them with one kernel. It keeps what
// the host sends in a ring of pinned batches, so the host may write a step's inputs while earlier steps still
// run.
class CopyQueue {
 public:
  // A batch should have room for the `usual_bytes` of one launch, or more launches and waits are needed.
  CopyQueue(CommandStream& stream, std::size_t usual_bytes);

  // `move.from` is host memory, which the caller may reuse at once.
  void send(Move move);
  // The device must be able to reach both sides.
  void add(const Move& move);
  // Enqueues the copies. Those of one flush run in any order.
  void flush();

 private:
  static constexpr int kMaxMoves = 1024;
  // Two steps can be in flight, with at most six batches each.
  static constexpr int kBatches = 16;

  // A batch has its list of moves, and then the bytes that they send.
  std::byte* batch() const { return memory_.get() + current_ * (kMaxMoves * sizeof(Move) + payload_bytes_); }
  void make_room(std::size_t payload_bytes);

  CommandStream& stream_;
  const std::size_t payload_bytes_;
  const PinnedBlock memory_;
  std::array<std::uint64_t, kBatches> fences_{};  // after which each batch is free
  int current_ = 0;
  int moves_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t largest_bytes_ = 0;  // of one move
};

}  // namespace moesaic::cuda
