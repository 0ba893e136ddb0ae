#include "backend/cuda/execution/copy_queue.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace moesaic::cuda {
namespace {

constexpr std::size_t kMinPayloadBytes = std::size_t{16} << 10;
constexpr std::size_t kMaxPayloadBytes = std::size_t{2} << 20;

}  // namespace

CopyQueue::CopyQueue(CommandStream& stream, std::size_t usual_bytes)
    : stream_(stream),
      payload_bytes_(std::clamp(round_up(usual_bytes, kCacheLine), kMinPayloadBytes, kMaxPayloadBytes)),
      memory_(allocate_pinned(kBatches * (kMaxMoves * sizeof(Move) + payload_bytes_))) {}

void CopyQueue::make_room(std::size_t payload_bytes) {
  if (moves_ == kMaxMoves || used_bytes_ + payload_bytes > payload_bytes_) flush();
  if (!stream_.has_passed(fences_[current_])) stream_.synchronize();
}

void CopyQueue::send(Move move) {
  const auto room = static_cast<int>(payload_bytes_);
  for (int first_byte = 0; first_byte < move.bytes; first_byte += room) {
    const int bytes = std::min(move.bytes - first_byte, room);
    for (int first = 0; first < move.rows; first += room / bytes) {
      const int rows = std::min(move.rows - first, room / bytes);
      const std::size_t size = round_up(static_cast<std::size_t>(rows) * bytes, sizeof(uint4));
      make_room(size);
      const BufferView staged{batch() + kMaxMoves * sizeof(Move) + used_bytes_,
                              static_cast<std::size_t>(bytes)};
      for (int row = 0; row < rows; ++row)
        std::memcpy(staged.row(row), move.from.row(first + row) + first_byte, bytes);
      used_bytes_ += size;
      add({staged, {move.to.row(first) + first_byte, move.to.stride}, rows, bytes});
    }
  }
}

void CopyQueue::add(const Move& move) {
  if (move.rows == 0 || move.bytes == 0) return;
  make_room(0);
  reinterpret_cast<Move*>(batch())[moves_++] = move;
  largest_bytes_ = std::max(largest_bytes_, static_cast<std::size_t>(move.rows) * move.bytes);
}

void CopyQueue::flush() {
  if (moves_ == 0) return;
  check(launch_listed_moves(reinterpret_cast<const Move*>(batch()), moves_, largest_bytes_, stream_.get()),
        "copying inputs");
  fences_[current_] = stream_.next_fence();
  current_ = (current_ + 1) % kBatches;
  moves_ = 0;
  used_bytes_ = largest_bytes_ = 0;
}

}  // namespace moesaic::cuda
