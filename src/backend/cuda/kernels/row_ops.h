#pragma once

#include <variant>

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "backend/cuda/kernels/tiles.h"
#include "program/elementwise.h"
#include "quant/activations.h"

// The row-wise ops of program/ops.h, with their operands on the device. The row kernel takes a row
// through any chain of them, and the commonest chains have kernels of their own in rows/.
namespace moesaic::cuda::row {

struct Embed {
  DeviceRows tokens, output;
  TileShape shape;
  RowFormat element_format;
  const std::byte* elements;
};

struct Gather {
  DeviceRows indices, input, output;
};

struct Unary {
  DeviceRows input, output;
  UnaryKind kind;
  float parameter;
};

struct Binary {
  DeviceRows left, right, output;
  BinaryKind kind;
  float parameter;
};

struct Slice {
  DeviceRows input, output;
  int first;
};

struct Concat {
  DeviceRows left, right, output;
};

struct RmsNorm {
  DeviceRows input, output;
  const float* weight;
  const float* bias;  // may be null
  int weight_count;
  int length;
  float epsilon;
  bool subtracts_mean;
};

struct MixStreams {
  DeviceRows input, weights, output;
  int stream_width;
};

struct StreamGates {
  DeviceRows input, output;
  const float* scales;
  const float* biases;
  int streams, iterations;
  float epsilon;
};

struct Permute {
  DeviceRows input, output, offsets;
  const std::int32_t* orders;  // one after another
};

struct Quantize {
  DeviceRows input, output, offsets;
  const ActivationFormat* formats;
};

struct RopeAngles {
  DeviceRows positions, output;
  const float* frequencies;
  float factor;
  int offset;
};

struct Rope {
  DeviceRows input, angles, output;
  int head_dim, first;
  bool interleaved;
};

struct CacheWrite {
  DeviceRows parts[2], slots, positions, cache;
  CacheLayout layout;
};

struct Compress {
  DeviceRows positions, sequences, output;
  PagedCache cache;
  const float* biases;  // null if there are no gates
  int ratio;
  bool overlaps;
};

struct MoeSum {
  DeviceRows rows, pair_rows, weights, output;
};

using Op = std::variant<Embed, Gather, Unary, Binary, Slice, Concat, RmsNorm, MixStreams, StreamGates,
                        Permute, Quantize, RopeAngles, Rope, CacheWrite, Compress, MoeSum>;

// A norm sums its squares in pieces of this many, so that its tree does not depend on the number of threads.
inline constexpr int kNormPiece = 256;
// A lane's vector loads take this many neighbouring columns.
inline constexpr int kLaneColumns = 8;
// A block has this many words of shared memory. A norm takes one for each piece of a row, or two if it
// subtracts the mean.
inline constexpr int kSharedWords = 4096;
inline constexpr int kMaxChainOps = 8;

struct Chain {
  LiveRows rows;
  int widest = 0;  // the width of its widest row
  int length = 0;
  Op ops[kMaxChainOps];
};
static_assert(sizeof(Chain) <= 4096, "a kernel's arguments may take 4 KiB");

cudaError_t launch_chain(const Chain& chain, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda::row
