#pragma once

#include "backend/cuda/kernels/attention/tile.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"

// The blocks of a persistent grid find their tiles without a pass over the step's rows. A tile's run of
// tokens ends at each multiple of the most tokens that fit, and where the sequence changes.
//
// A run that starts a sequence's rows may start at any row, as all decoded tokens do. So every row is a
// candidate, the candidates are dealt out to the blocks, and a warp tests 32 of them at once. These tiles
// come first. The other runs start at known rows and are most of a prefill's work, so blocks draw tickets for
// them, from the last row backwards because late rows have the most keys.
namespace moesaic::cuda {

// This names one block's part of a tile. A negative row stands for none.
struct TileShare {
  int row, head_tile, sharer, sharers;
};

// This says how a step is cut into tiles. A whole warp makes each call.
class StepDivision {
 public:
  __device__ explicit StepDivision(const AttentionLaunch& a) : a_(a), rows_(a.rows.count()) {
    few_tiles_ = rows_ * a.layout().kv_heads * ceil_div(a.group_heads, int{kNarrowRows}) <= kFewTiles;
    tile_rows_ = few_tiles_ ? kNarrowRows : a.wide_rows;
    group_tiles_ = ceil_div(a.group_heads, tile_rows_);
    run_tokens_ = a.sparse.enabled ? 1 : std::max(tile_rows_ / a.group_heads, 1);
    shared_rows_ = rows_ <= a.shared_rows ? rows_ : a.shared_rows / run_tokens_ * run_tokens_;
    // The more tiles there are, the less it is worth to share a short context.
    sharer_keys_ = kSpanKeys * std::clamp(2 * rows_ * head_tiles() / blocks(), 1, 4);
  }

  __device__ int head_tiles() const { return a_.layout().kv_heads * group_tiles_; }

  // Returns the block's first share from number `candidate` on, and moves that number past it.
  __device__ TileShare next_dealt(int& candidate) const {
    const int candidates = kKvSplits * sharer_stride() + (rows_ - shared_rows_) * head_tiles();
    for (; candidate < candidates; candidate += kWarpSize * blocks()) {
      const int own = candidate + lane_index() * blocks();
      const TileShare share = own < candidates ? dealt(own) : none();
      const int lane = __ffs(static_cast<int>(__ballot_sync(kAllLanes, share.row >= 0))) - 1;
      if (lane < 0) continue;
      candidate += (lane + 1) * blocks();
      return {__shfl_sync(kAllLanes, share.row, lane), __shfl_sync(kAllLanes, share.head_tile, lane),
              __shfl_sync(kAllLanes, share.sharer, lane), __shfl_sync(kAllLanes, share.sharers, lane)};
    }
    return none();
  }

  // Each block draws one ticket too many, and the last to do so clears the counter for the next launch.
  __device__ TileShare next_drawn() const {
    if (few_tiles_) return none();
    const int tiles = ceil_div(rows_, run_tokens_) * head_tiles();
    const int most_sharers = std::clamp(2 * blocks() / tiles, 1, int{kKvSplits});
    while (true) {
      const int ticket = __shfl_sync(kAllLanes, lane_index() == 0 ? atomicAdd(a_.tickets, 1) : 0, 0);
      if (lane_index() == 0 && ticket == tiles * most_sharers + blocks() - 1) *a_.tickets = 0;
      const int tile = tiles - 1 - ticket / most_sharers;
      if (tile < 0) return none();
      const int row = tile / head_tiles() * run_tokens_;
      const TileShare share{row, tile % head_tiles(), ticket % most_sharers, sharers_of(row, most_sharers)};
      if (!starts_sequence(row) && share.sharer < share.sharers) return share;
    }
  }

  __device__ TokenRun run_from(int first) const {
    const int limit = std::min((first / run_tokens_ + 1) * run_tokens_, rows_);
    int end = limit;
    for (int row = first + 1 + lane_index(); row < limit; row += kWarpSize) {
      if (sequence_of(row) != sequence_of(first)) end = std::min(end, row);
    }
    return {first, Warp::reduce(end, Smallest{}) - first};
  }

  __device__ void describe(TileShare share, TokenRun tokens, Tile& tile) const {
    const int kv_head = share.head_tile / group_tiles_;
    const int skipped_heads = share.head_tile % group_tiles_ * tile_rows_;
    const int heads = std::min(a_.group_heads - skipped_heads, tile_rows_);
    const int row_count = tokens.count * heads;
    int fewest = INT_MAX;
    int most = 0;
    for (int padded_row = lane_index(); padded_row < Tile::padded_rows(row_count); padded_row += kWarpSize) {
      const int row = std::min(padded_row, row_count - 1);
      const int keys = keys_of(tokens.first + row / heads);
      tile.rows[padded_row] = {
          keys, static_cast<std::int16_t>(row / heads),
          static_cast<std::int16_t>(kv_head * a_.group_heads + skipped_heads + row % heads)};
      fewest = std::min(fewest, keys);
      most = std::max(most, keys);
    }
    fewest = Warp::reduce(fewest, Smallest{});
    most = Warp::reduce(most, Largest{});

    const KeyRange keys{std::max(fewest - a_.window, 0), most};
    const auto first_step = [&](int split) {
      return split < keys.splits() ? keys.first_key(split) & -a_.step_keys : keys.end;
    };
    const int split = share.sharer + lane_index() * share.sharers;
    const int step = first_step(split);
    if (step < keys.end) tile.splits[kv_split_of(step)] = {split, first_step(split + share.sharers)};
    if (lane_index() != 0) return;
    tile.tokens = tokens;
    tile.sequence = sequence_of(tokens.first);
    tile.kv_head = kv_head;
    tile.row_count = row_count;
    tile.keys = keys;
    tile.common_keys = {std::max(most - a_.window, 0), fewest};
    tile.sparse = sparse_keys(tokens_up_to(tokens.first));
    tile.first_step = step;
    tile.sharers = share.sharers;
  }

 private:
  __device__ static TileShare none() { return {-1, 0, 0, 0}; }
  __device__ static int blocks() { return static_cast<int>(gridDim.x); }
  __device__ int sequence_of(int row) const { return *a_.sequences.row<std::int32_t>(row); }
  __device__ int tokens_up_to(int row) const { return *a_.positions.row<std::int32_t>(row) + 1; }
  __device__ bool starts_sequence(int row) const {
    return row == 0 || sequence_of(row) != sequence_of(row - 1);
  }

  __device__ SparseKeys sparse_keys(int tokens) const {
    const SparseArguments& s = a_.sparse;
    if (s.selects && !s.compressed) {
      return {s.selection.chosen(tokens) * s.selection.unit,
              s.selection.candidates(tokens) * s.selection.unit};
    }
    const int run_start = std::max(tokens - s.window, 0);
    if (!s.compressed) return {0, run_start};
    return {s.selects ? s.selection.chosen(tokens) : tokens / s.picked.layout.ratio, run_start};
  }

  __device__ int keys_of(int row) const {
    const int tokens = tokens_up_to(row);
    if (!a_.sparse.enabled) return tokens;
    const SparseKeys keys = sparse_keys(tokens);
    return keys.picked + tokens - keys.run_start;
  }

  // The result is never more than the tile's KV splits.
  __device__ int sharers_of(int row, int most) const {
    if (row >= shared_rows_) return 1;
    return std::min(ceil_div(std::min(keys_of(row), a_.window), sharer_keys_), most);
  }

  // The candidates are the tiles of the shared rows, once for each sharer, and then those of the other rows.
  // The stride is odd, so that a tile's sharers fall to different blocks.
  __device__ int sharer_stride() const { return shared_rows_ * head_tiles() | 1; }

  __device__ TileShare dealt(int candidate) const {
    const int shared_tiles = shared_rows_ * head_tiles();
    const int unshared = candidate - kKvSplits * sharer_stride();
    const int tile = unshared >= 0 ? shared_tiles + unshared : candidate % sharer_stride();
    if (unshared < 0 && tile >= shared_tiles) return none();
    const int row = tile / head_tiles();
    const TileShare share{row, tile % head_tiles(), unshared >= 0 ? 0 : candidate / sharer_stride(),
                          sharers_of(row, kKvSplits)};
    // A step of few tiles deals them all, and so saves the wait for a ticket.
    const bool starts_run = starts_sequence(row) || (few_tiles_ && row % run_tokens_ == 0);
    return starts_run && share.sharer < share.sharers ? share : none();
  }

  const AttentionLaunch& a_;
  const int rows_;
  bool few_tiles_;
  int tile_rows_, group_tiles_, run_tokens_, shared_rows_, sharer_keys_;
};

// A block's queue is in shared memory. All threads of the block make each call.
class TileQueue {
 public:
  __device__ void start() {
    if (Block::rank() != 0) return;
    candidate_ = static_cast<int>(blockIdx.x);
    repeated_ = {};
  }

  // Moves on to the next tile, between two barriers. Returns false if none is left.
  __device__ bool next(const AttentionLaunch& a) {
    __syncthreads();
    if (warp_index() == 0) advance(a);
    __syncthreads();
    return share_.row >= 0;
  }

  // Makes the tile's tokens come again, each in a tile of its own.
  __device__ void repeat_token_by_token() {
    if (Block::rank() == 0) repeated_ = tile_.tokens;
  }

  __device__ const Tile& tile() const { return tile_; }

  // Returns true in the last of the tile's sharers to come here.
  __device__ bool is_last_sharer(const AttentionLaunch& a) const {
    return Block::is_last_of(share_.sharers, a.sharer_arrivals + share_.row * head_tiles_ + share_.head_tile);
  }

  // Returns the tile's run of tokens in the last block to have written heads of it, and no tokens otherwise.
  __device__ TokenRun completed_tokens(const AttentionLaunch& a) const {
    if (repeated_.count > 0 || !Block::is_last_of(head_tiles_, a.head_arrivals + share_.row)) return {};
    return {share_.row, tile_.tokens.first + tile_.tokens.count - share_.row};
  }

 private:
  [[gnu::noinline]] __device__ void advance(const AttentionLaunch& a) {
    const StepDivision step(a);
    int candidate = candidate_;
    TokenRun repeated = repeated_;
    TileShare share{share_.row, share_.head_tile, 0, 1};
    TokenRun tokens{repeated.first, 1};
    if (repeated.count > 0) {
      repeated = {repeated.first + 1, repeated.count - 1};
    } else {
      share = step.next_dealt(candidate);
      if (share.row < 0) share = step.next_drawn();
      if (share.row >= 0) tokens = step.run_from(share.row);
    }
    if (share.row >= 0) step.describe(share, tokens, tile_);
    __syncwarp();
    if (lane_index() != 0) return;
    candidate_ = candidate;
    repeated_ = repeated;
    share_ = share;
    head_tiles_ = step.head_tiles();
  }

  Tile tile_;
  TileShare share_;
  TokenRun repeated_;
  int candidate_, head_tiles_;
};

}  // namespace moesaic::cuda
