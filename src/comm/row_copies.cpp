#include "comm/row_copies.h"

#include <algorithm>
#include <cstring>

namespace moesaic::comm {
namespace {

// One thread copies this much in about the time that it takes to call the others.
constexpr int kPieceBytes = 32 << 10;

}  // namespace

void RowCopies::add(BufferView from, BufferView to, int rows, int bytes, Conversion conversion) {
  const int piece_rows = std::max(1, kPieceBytes / bytes);
  for (int row = 0; row < rows; row += piece_rows) {
    pieces_.push_back({{from.row(row), from.stride},
                       {to.row(row), to.stride},
                       std::min(piece_rows, rows - row),
                       bytes,
                       conversion});
  }
  bytes_ += static_cast<std::size_t>(rows) * bytes;
}

void RowCopies::run(const Coding* coding) {
  if (bytes_ <= 2 * std::size_t{kPieceBytes}) {
    for (const Piece& piece : pieces_) copy(piece, coding);
  } else {
    threads_.share_out(pieces_.size(), [this, coding](std::size_t index) { copy(pieces_[index], coding); });
  }
  pieces_.clear();
  bytes_ = 0;
}

void RowCopies::copy(const Piece& piece, const Coding* coding) {
  for (int row = 0; row < piece.rows; ++row) {
    if (piece.conversion == Conversion::None) {
      std::memcpy(piece.to.row(row), piece.from.row(row), piece.bytes);
      continue;
    }
    const auto width = static_cast<std::size_t>(coding->width);
    if (piece.conversion == Conversion::Encode) {
      encode_e4m3_row(coding->format, {piece.from.row<float>(row), width}, piece.to.row(row));
    } else {
      decode_e4m3_row(coding->format, piece.from.row(row), {piece.to.row<float>(row), width});
    }
  }
}

}  // namespace moesaic::comm
