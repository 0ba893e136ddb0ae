#pragma once

#include <vector>

#include "program/backend.h"

namespace moesaic::comm {

// Copies that a rank's threads share among themselves.
class RowCopies {
 public:
  explicit RowCopies(Executable& threads) : threads_(threads) {}

  // The views start at the first byte to copy.
  void add(BufferView from, BufferView to, int rows, int bytes);
  // Makes the copies, and forgets them.
  void run();

 private:
  struct Piece {
    BufferView from, to;
    int rows, bytes;
  };

  static void copy(const Piece& piece);

  Executable& threads_;
  std::vector<Piece> pieces_;
  std::size_t bytes_ = 0;
};

}  // namespace moesaic::comm
