#pragma once

#include "backend/cuda/kernels/rows/columns.cuh"
#include "core/arithmetic.h"

namespace moesaic::cuda::row {

// Each warp takes whole pieces of the row's segments.
class NormPieces {
 public:
  static constexpr int kLaneColumns = kNormPiece / kWarpSize;

  __device__ explicit NormPieces(const RmsNorm& o)
      : length_(o.length),
        segment_pieces_(ceil_div(o.length, int{kNormPiece})),
        count_(o.input.width / o.length * segment_pieces_) {}

  __device__ int count() const { return count_; }
  __device__ int segment_start(int piece) const { return piece / segment_pieces_ * length_; }

  // Calls `visit(i, column of the row)` for this lane's part of a piece.
  template <typename Visit>
  __device__ void for_each_of(int piece, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      const int within = piece % segment_pieces_ * kNormPiece + i * kWarpSize + lane_index();
      if (within < length_) visit(i, segment_start(piece) + within);
    }
  }

  // Leaves each piece's sum in `sums`, for the whole block. `lane_sum(piece)` returns this lane's part.
  template <typename LaneSum>
  __device__ void sum_each(std::uint32_t* sums, LaneSum lane_sum) const {
    for (int piece = warp_index(); piece < count_; piece += warp_count()) {
      const float sum = Warp::reduce(lane_sum(piece), Sum{});
      if (lane_index() == 0) sums[piece] = __float_as_uint(sum);
    }
    __syncthreads();
  }

  // Returns the mean over the segment that has this piece.
  __device__ float mean(const std::uint32_t* sums, int piece) const {
    float sum = 0;
    for (int i = lane_index(); i < segment_pieces_; i += kWarpSize)
      sum += __uint_as_float(sums[piece / segment_pieces_ * segment_pieces_ + i]);
    return Warp::reduce(sum, Sum{}) / static_cast<float>(length_);
  }

 private:
  const int length_, segment_pieces_, count_;
};

__device__ inline void run(const RmsNorm& o, int row, std::uint32_t* shared) {
  const NormPieces pieces(o);
  std::uint32_t* sums = shared + pieces.count();
  if (o.subtracts_mean) {
    pieces.sum_each(sums, [&](int piece) {
      float sum = 0;
      pieces.for_each_of(piece, [&](int, int column) { sum += at(o.input, row, column); });
      return sum;
    });
  }
  const auto centre_of = [&](int piece) { return o.subtracts_mean ? pieces.mean(sums, piece) : 0; };
  pieces.sum_each(shared, [&](int piece) {
    const float centre = centre_of(piece);
    float squares = 0;
    pieces.for_each_of(piece, [&](int, int column) {
      const float x = at(o.input, row, column) - centre;
      squares = fmaf(x, x, squares);
    });
    return squares;
  });

  for (int piece = warp_index(); piece < pieces.count(); piece += warp_count()) {
    const float centre = centre_of(piece);
    // A sum that has overflowed would make the row zero, and hide the fault from the sampler.
    const float mean_square = pieces.mean(shared, piece);
    const float factor = mean_square < INFINITY ? 1 / sqrtf(mean_square + o.epsilon) : NAN;
    const int skipped = pieces.segment_start(piece) / o.weight_count * o.weight_count;
    float values[NormPieces::kLaneColumns] = {};
    pieces.for_each_of(piece, [&](int i, int column) {
      values[i] = (at(o.input, row, column) - centre) * factor * o.weight[column - skipped] +
                  (o.bias != nullptr ? o.bias[column - skipped] : 0);
    });
    pieces.for_each_of(piece, [&](int i, int column) { o.output.row<float>(row)[column] = values[i]; });
  }
}

}  // namespace moesaic::cuda::row
