#pragma once

#include <vector>

#include "program/backend.h"
#include "quant/activations.h"

namespace moesaic::comm {

// The E4M3 format of rows that are f32 on a node and codes between nodes.
struct Coding {
  ActivationFormat format;
  int width;
};

// Copies that a rank's threads share among themselves.
class RowCopies {
 public:
  enum class Conversion { None, Encode, Decode };

  explicit RowCopies(Executable& threads) : threads_(threads) {}

  // The views start at the first byte to copy. With a conversion, `bytes` only gives the size of the job.
  void add(BufferView from, BufferView to, int rows, int bytes, Conversion conversion = Conversion::None);
  // Makes the copies, and forgets them. `coding` is needed only for conversions.
  void run(const Coding* coding);

 private:
  struct Piece {
    BufferView from, to;
    int rows, bytes;
    Conversion conversion;
  };

  static void copy(const Piece& piece, const Coding* coding);

  Executable& threads_;
  std::vector<Piece> pieces_;
  std::size_t bytes_ = 0;
};

}  // namespace moesaic::comm
