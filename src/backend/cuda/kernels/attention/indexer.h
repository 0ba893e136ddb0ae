#pragma once

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "core/arithmetic.h"
#include "program/attention_spec.h"

namespace moesaic::cuda {

struct IndexerArguments {
  LiveRows rows;
  DeviceRows queries, head_weights, positions, sequences, output;
  PagedCache keys;
  op::SelectionSpec spec;
  int heads = 0;                 // whose products are summed; 1 if each head has its own selection
  int row_selections = 0;        // the heads if each has its own selection, and otherwise 1
  std::byte* scratch = nullptr;  // of indexer_scratch_bytes()
  int* arrivals = nullptr;       // kIndexerBlocks zeros
};

// A step with fewer selections than this divides their candidates among up to this many blocks.
inline constexpr int kIndexerBlocks = 256;
// A block keeps its best candidates and its queries in shared memory, and these fit that of every GPU.
inline constexpr int kMaxIndexerTopK = 4096;
inline constexpr int kMaxIndexerChannels = 16384;

// Returns the channels that a selection's queries take there.
constexpr int indexer_channels(int heads, int dim) { return round_up(heads, 8) * round_up(dim, 64); }

// The size depends on neither the rows nor the context.
std::size_t indexer_scratch_bytes(int top_k);
cudaError_t launch_indexer(const IndexerArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
