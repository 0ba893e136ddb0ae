#pragma once

#include "backend/cuda/kernels/matmul/row_tiles.cuh"
#include "backend/cuda/kernels/matmul/tiling.cuh"

// The epilogue turns a block's totals, which are in shared memory, into outputs. A thread keeps to a quad of
// neighbouring columns, so that a warp's stores are coalesced.
namespace moesaic::cuda {

inline constexpr int kQuadColumns = 4;

template <typename T>
struct alignas(kQuadColumns * sizeof(T)) Quad {
  T at[kQuadColumns];
};

// These are four rows of the block's slots, from row `place` on.
template <typename Total>
class QuadColumns {
 public:
  __device__ explicit QuadColumns(int place) : place_(place) {
#pragma unroll
    for (int i = 0; i < kQuadColumns; ++i) {
      columns_[i].scale = BlockOperands::get().scales[place + i];
      columns_[i].bias = BlockOperands::get().biases[place + i];
    }
  }

  // An exact sum is spread over the slices. Another is spread over its row's parts, and the smallest is last.
  __device__ Quad<float> values(const MatmulArguments& a, int slices, int row) const {
    constexpr bool kExact = std::is_integral_v<Total>;
    const Total* first =
        reinterpret_cast<const Total*>(BlockOperands::end()) + row * a.input_parts * kTotalsStride + place_;
    Quad<Total> sums{};
#pragma unroll 1
    for (int addend = (kExact ? slices : a.input_parts) - 1; addend >= 0; --addend) {
      const auto totals =
          *reinterpret_cast<const Quad<Total>*>(first + addend * (kExact ? kStripRows : kTotalsStride));
#pragma unroll
      for (int i = 0; i < kQuadColumns; ++i) sums.at[i] += totals.at[i];
    }
    Quad<float> result;
#pragma unroll
    for (int i = 0; i < kQuadColumns; ++i)
      result.at[i] = columns_[i](sums.at[i], kExact ? BlockOperands::get().token_scales[row] : 1);
    return result;
  }

 private:
  int place_;
  Column<Total> columns_[kQuadColumns];
};

// Stores the first `count` values, or all if it is larger.
__device__ inline void store_quad(RowFormat format, std::byte* row, int column, int count,
                                  const Quad<float>& x) {
  if (count < kQuadColumns || column % kQuadColumns != 0 || format == RowFormat::F16) {
#pragma unroll
    for (int i = 0; i < kQuadColumns; ++i) {
      if (i < count) store_float(format, row, column + i, x.at[i]);
    }
  } else if (format == RowFormat::F32) {
    reinterpret_cast<Quad<float>*>(row)[column / kQuadColumns] = x;
  } else {
    reinterpret_cast<uint2*>(row)[column / kQuadColumns] = {Bf16::pair(x.at[0], x.at[1]),
                                                            Bf16::pair(x.at[2], x.at[3])};
  }
}

// All kernels share this code, which keeps their compile time low.
template <typename Total>
[[gnu::noinline]] __device__ void write_outputs(const MatmulArguments& a, RowTile tile, int slice_shift) {
  const int strip_columns = a.gated ? kWeightTileRows : kStripRows;
  const int columns = kSlots * strip_columns >> slice_shift;
  const int in_block = Block::rank() * kQuadColumns % columns;
  const int column = column_tile_index(a) * columns + in_block;
  const int place = (in_block / strip_columns * kStripRows << slice_shift) + in_block % strip_columns;
  const QuadColumns<Total> first(place);
  const QuadColumns<Total> up(a.gated ? place + kWeightTileRows : place);
  const DeviceRows to = value_rows(a);
#pragma unroll 1
  for (int row = Block::rank() * kQuadColumns / columns; row < tile.count;
       row += Block::size() * kQuadColumns / columns) {
    Quad<float> values = first.values(a, 1 << slice_shift, row);
    if (a.gated) {
      const Quad<float> ups = up.values(a, 1 << slice_shift, row);
#pragma unroll
      for (int i = 0; i < kQuadColumns; ++i) values.at[i] = activate(a.activation, values.at[i], ups.at[i]);
    }
    store_quad(to.format, to.row(tile.first + row), static_cast<int>(blockIdx.z) * a.shape.rows + column,
               a.shape.rows - column, values);
  }
  quantize_finished_rows(a, tile);
}

}  // namespace moesaic::cuda
