#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/row_ops.h"
#include "backend/cuda/kernels/thread_groups.cuh"

// These loops divide a row's columns among a block's threads.
namespace moesaic::cuda::row {

// A thread loads this many columns before it stores any. An op may work in place, so the compiler cannot do
// this itself.
inline constexpr int kBatch = 4;

template <typename Load, typename Keep>
__device__ void for_each_column(int width, Load load, Keep keep) {
  for (int first = Block::rank(); first < width; first += kBatch * Block::size()) {
    decltype(load(0)) values[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * Block::size() < width) values[i] = load(first + i * Block::size());
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * Block::size() < width) keep(first + i * Block::size(), values[i]);
    }
  }
}

__device__ inline float at(const DeviceRows& rows, int row, int column) {
  return FloatRow(rows, row)[column];
}

__device__ inline void put(const DeviceRows& rows, int row, int column, float value) {
  store_float(rows.format, rows.row(row), column, value);
}

template <typename Formula>
__device__ void fill(const DeviceRows& output, int row, Formula formula) {
  for_each_column(output.width, formula, [&](int column, float value) { put(output, row, column, value); });
}

// Rotates two channels by the angle of their pair in a head.
__device__ inline float2 rotate(const Rope& o, int row, int pair, float first, float second) {
  const float cosine = at(o.angles, row, pair);
  const float sine = at(o.angles, row, pair + o.angles.width / 2);
  return {first * cosine - second * sine, first * sine + second * cosine};
}

}  // namespace moesaic::cuda::row
