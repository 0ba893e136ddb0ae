#pragma once

#include <variant>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/tiles.h"
#include "program/elementwise.h"
#include "quant/activations.h"

// The row-wise ops of program/ops.h, with their operands on the device. One kernel takes a row through a
// chain of them.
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
  int length;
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
};

struct Rope {
  DeviceRows input, angles, output;
  int head_dim;
};

struct CacheWrite {
  DeviceRows parts[2], slots, cache;
  CacheLayout layout;
};

struct Route {
  DeviceRows logits, experts, weights;
  const float* bias;  // may be null
  bool sigmoid, renormalize;
  float scale;
  int groups, groups_kept;
};

struct MoeSum {
  DeviceRows rows, pair_rows, weights, output;
};

using Op = std::variant<Embed, Gather, Unary, Binary, Slice, Concat, RmsNorm, Permute, Quantize, RopeAngles,
                        Rope, CacheWrite, Route, MoeSum>;

// A norm sums its squares in pieces of this many, so that its tree does not depend on the number of threads.
inline constexpr int kNormPiece = 128;
// A block has this many words of shared memory. A norm takes one for each piece of a row, and routing takes
// one for each expert and each group of experts.
inline constexpr int kSharedWords = 4096;
inline constexpr int kMaxChainOps = 8;

struct Chain {
  LiveRows rows;
  int widest = 0;  // the width of its widest row
  int length = 0;
  Op ops[kMaxChainOps];
};

cudaError_t launch_chain(const Chain& chain, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda::row
