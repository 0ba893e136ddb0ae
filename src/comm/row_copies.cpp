#include "comm/row_copies.h"

#include <algorithm>
#include <cstring>

namespace moesaic::comm {
namespace {

// One thread copies this much in about the time that it takes to call the others.
constexpr int kPieceBytes = 32 << 10;

}  // namespace

void RowCopies::add(BufferView from, BufferView to, int rows, int bytes) {
  const int piece_rows = std::max(1, kPieceBytes / bytes);
  for (int row = 0; row < rows; row += piece_rows) {
    pieces_.push_back(
        {{from.row(row), from.stride}, {to.row(row), to.stride}, std::min(piece_rows, rows - row), bytes});
  }
  bytes_ += static_cast<std::size_t>(rows) * bytes;
}

void RowCopies::run() {
  if (bytes_ <= 2 * std::size_t{kPieceBytes}) {
    for (const Piece& piece : pieces_) copy(piece);
  } else {
    threads_.share_out(pieces_.size(), [this](std::size_t index) { copy(pieces_[index]); });
  }
  pieces_.clear();
  bytes_ = 0;
}

void RowCopies::copy(const Piece& piece) {
  for (int row = 0; row < piece.rows; ++row) {
    std::memcpy(piece.to.row(row), piece.from.row(row), piece.bytes);
  }
}

}  // namespace moesaic::comm
