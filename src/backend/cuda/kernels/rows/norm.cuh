#pragma once

#include "backend/cuda/kernels/rows/columns.cuh"
#include "core/arithmetic.h"

// Every kernel that norms has the same bits, since all sum in one tree: a lane sums its eight neighbouring
// columns in order, a warp sums its lanes, which hold a piece, and then a warp sums the segment's pieces.
namespace moesaic::cuda::row {

static_assert(kNormPiece == kWarpSize * kLaneColumns);

using LaneColumns = float[kLaneColumns];

__device__ inline float sum_of_squares(const LaneColumns& x) {
  float squares = 0;
#pragma unroll
  for (const float value : x) squares = fmaf(value, value, squares);
  return squares;
}

// A sum that has overflowed would make the row zero, and hide the fault from the sampler.
__device__ inline float norm_factor(const RmsNorm& o, float squares) {
  const float mean_square = squares / static_cast<float>(o.length);
  return mean_square < INFINITY ? 1 / sqrtf(mean_square + o.epsilon) : NAN;
}

__device__ inline float normed(float x, float factor, float weight, float bias) {
  return x * factor * weight + bias;
}

// Norms the eight columns from `column` on, which is a multiple of 8 as the segments' length is.
__device__ inline void norm_eight(const RmsNorm& o, int column, float factor, LaneColumns& x) {
  LaneColumns weights;
  LaneColumns biases = {};
  column %= o.weight_count;
  load_eight(RowFormat::F32, reinterpret_cast<const std::byte*>(o.weight), column, weights);
  if (o.bias != nullptr)
    load_eight(RowFormat::F32, reinterpret_cast<const std::byte*>(o.bias), column, biases);
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) x[i] = normed(x[i], factor, weights[i], biases[i]);
}

// Each warp takes whole pieces of the row's segments.
class NormPieces {
 public:
  __device__ NormPieces(const RmsNorm& o, int row)
      : o_(o),
        input_(o.input, row),
        segment_pieces_(ceil_div(o.length, int{kNormPiece})),
        count_(o.input.width / o.length * segment_pieces_) {}

  __device__ int count() const { return count_; }
  __device__ bool is_aligned() const { return o_.length % kLaneColumns == 0; }
  // A lane has columns() columns of a piece from first_column() on, or none if that is not positive.
  __device__ int first_column(int piece) const { return piece / segment_pieces_ * o_.length + within(piece); }
  __device__ int columns(int piece) const { return std::min(o_.length - within(piece), int{kLaneColumns}); }

  // The columns past the segment's end are zero.
  __device__ void load(int piece, float centre, LaneColumns& x) const {
    const int first = first_column(piece);
    const int own = columns(piece);
    if (is_aligned() && own > 0) load_eight(input_.format, input_.data, first, x);
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i)
      x[i] = i < own ? (is_aligned() ? x[i] : input_[first + i]) - centre : 0;
  }

  // Leaves each piece's sum in `sums`, for the whole block. `lane_sum(piece)` returns this lane's part.
  template <typename LaneSum>
  __device__ void sum_each(float* sums, LaneSum lane_sum) const {
    for (int piece = warp_index(); piece < count_; piece += warp_count()) {
      const float sum = Warp::reduce(lane_sum(piece), Sum{});
      if (lane_index() == 0) sums[piece] = sum;
    }
    __syncthreads();
  }

  // Returns the sum over the segment that has this piece.
  __device__ float total(const float* sums, int piece) const {
    float sum = 0;
    for (int i = lane_index(); i < segment_pieces_; i += kWarpSize)
      sum += sums[piece / segment_pieces_ * segment_pieces_ + i];
    return Warp::reduce(sum, Sum{});
  }

 private:
  __device__ int within(int piece) const {
    return piece % segment_pieces_ * kNormPiece + lane_index() * kLaneColumns;
  }

  const RmsNorm& o_;
  const FloatRow input_;
  const int segment_pieces_, count_;
};

__device__ inline void run(const RmsNorm& o, int row, float* shared) {
  const NormPieces pieces(o, row);
  float* const sums = shared + pieces.count();
  LaneColumns x = {};
  if (o.subtracts_mean) {
    pieces.sum_each(sums, [&](int piece) {
      pieces.load(piece, 0, x);
      float sum = 0;
#pragma unroll
      for (const float value : x) sum += value;
      return sum;
    });
  }
  const auto load_centred = [&](int piece) {
    pieces.load(piece, o.subtracts_mean ? pieces.total(sums, piece) / static_cast<float>(o.length) : 0, x);
  };
  pieces.sum_each(shared, [&](int piece) {
    load_centred(piece);
    return sum_of_squares(x);
  });

  for (int piece = warp_index(); piece < pieces.count(); piece += warp_count()) {
    load_centred(piece);
    const float factor = norm_factor(o, pieces.total(shared, piece));
    const int first = pieces.first_column(piece);
    const int own = pieces.columns(piece);
    if (pieces.is_aligned() && own > 0) {
      norm_eight(o, first, factor, x);
      store_eight(o.output.format, o.output.row(row), first, x);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      if (i >= own) break;
      const int index = first % o.weight_count + i;
      put(o.output, row, first + i,
          normed(x[i], factor, o.weight[index], o.bias != nullptr ? o.bias[index] : 0));
    }
  }
}

}  // namespace moesaic::cuda::row
