#pragma once

#include "backend/cuda/kernels/rows/columns.cuh"

// These row ops serve hyper-connections.
namespace moesaic::cuda::row {

__device__ inline void run(const MixStreams& o, int row) {
  const int inputs = o.input.width / o.stream_width;
  const int outputs = o.output.width / o.stream_width;
  fill(o.output, row, [&](int column) {
    const int stream = column / o.stream_width;
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < inputs; ++i) {
      const float weight = o.weights.data != nullptr ? at(o.weights, row, i * outputs + stream) : 1;
      sum = fmaf(weight, at(o.input, row, column + (i - stream) * o.stream_width), sum);
    }
    return sum;
  });
}

// One warp calls this, and each of its first `side` lanes takes a row or a column of the matrix at a time.
__device__ inline void sinkhorn(const StreamGates& o, float* matrix) {
  const int side = o.streams;
  const int own = lane_index() < side ? side : 0;  // the length of this lane's lines
  float* const row = matrix + lane_index() * side;
  const auto normalize = [&](float* line, int step, float epsilon, float added) {
    float sum = 0;
    for (int i = 0; i < own; ++i) sum += line[i * step];
    for (int i = 0; i < own; ++i) line[i * step] = line[i * step] / (sum + epsilon) + added;
    __syncwarp();
  };
  float largest = -INFINITY;
  for (int i = 0; i < own; ++i) largest = fmaxf(largest, row[i]);
  for (int i = 0; i < own; ++i) row[i] = expf(row[i] - largest);
  for (int iteration = 0; iteration < o.iterations; ++iteration) {
    normalize(row, 1, iteration == 0 ? 0 : o.epsilon, iteration == 0 ? o.epsilon : 0);
    normalize(matrix + lane_index(), side, o.epsilon, 0);
  }
}

__device__ inline void run(const StreamGates& o, int row, float* gates) {
  if (warp_index() != 0) return;
  const int n = o.streams;
  for (int i = lane_index(); i < o.input.width; i += kWarpSize) {
    const float z = fmaf(at(o.input, row, i), o.scales[i], o.biases[i]);
    gates[i] = i < n ? sigmoid(z) + o.epsilon : i < 2 * n ? 2 * sigmoid(z) : z;
  }
  __syncwarp();
  if (o.input.width > n) sinkhorn(o, gates + 2 * n);
  for (int i = lane_index(); i < o.input.width; i += kWarpSize) put(o.output, row, i, gates[i]);
}

}  // namespace moesaic::cuda::row
