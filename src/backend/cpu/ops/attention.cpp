#include <array>
#include <atomic>
#include <limits>
#include <numbers>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/flush_to_zero.h"
#include "backend/cpu/ops/kv_cache.h"
#include "backend/cpu/ops/sparse/key_gatherer.h"

namespace moesaic::cpu {
namespace {

// A unit is split if it has more than one task's part of the work, so fewer units are split than there are
// tasks.
constexpr int kAttentionTasksPerThread = 2;
constexpr int kMinSplitTiles = 2;  // a KV split's first keys are not fetched ahead
constexpr int kMinUnitHeads = 16;  // fewer would not repay widening the keys
// A unit takes more queries than this only if they fit the second-level cache and the threads have many
// units. Each key tile is then fetched from memory less often, which counts in a long context.
constexpr int kMinUnitQueries = 128;
constexpr int kUnitsPerThread = 8;

int max_unit_queries(const CacheLayout& layout, const Blockings& blockings) {
  const std::size_t key_dim = layout.dims[0] + (layout.latent ? layout.dims[1] : 0);
  const std::size_t bytes = summary_bytes(layout.dims[0]) +
                            (layout.operands == Operands::F32 ? 4 * (key_dim + kKeyTileSize) : 2 * key_dim);
  const auto fitting =
      static_cast<int>((blockings.attention_bytes / bytes + kMinUnitQueries / 2) / kMinUnitQueries);
  return std::clamp(fitting * kMinUnitQueries, kMinUnitQueries, kMaxQueries);
}

// A part holds some channels of every head's query. MLA has a second part, for the rotary keys.
struct QueryPart {
  BufferView rows;
  int dim, padded_dim;
};

// Divides attention among the threads. A unit of work is a run of one sequence's tokens, and some heads that
// read the same keys. A unit that would keep the other threads waiting is cut into KV splits, each a range of
// key tiles. A later split holds each tile's summary until the splits before it are folded, so the tiles
// still fold from left to right.
//
// In a sparse layer each token has keys of its own, so a run is one token, and its keys are gathered tile by
// tile.
class BoundAttention final : public BoundOp {
 public:
  BoundAttention(Binder& binder, const op::Attention& op)
      : kernels_(binder.kernels),
        pool_(binder.pool),
        spec_(op.spec),
        sinks_(op.sinks),
        layout_(cache_layout(binder.plan[op.cache], spec_, kernels_)),
        attend_(layout_.operands == Operands::F32 ? kernels_.attend : kernels_.pair_attention->attend),
        query_scale_(static_cast<float>(spec_.scale * std::numbers::log2e)),
        max_queries_(max_unit_queries(layout_, *kernels_.blockings)),
        held_summaries_(kMinSplitTiles * max_queries_),
        rows_(binder.plan[op.output].rows),
        positions_(binder.view(op.positions)),
        sequences_(binder.view(op.sequences)),
        block_table_(binder.view(op.block_table)),
        cache_(binder.view(op.cache)),
        output_(binder.view(op.output)),
        relays_(std::size_t{kAttentionTasksPerThread} * binder.threads) {
    query_parts_.push_back({binder.view(op.queries), spec_.head_dim, layout_.dims[0]});
    if (spec_.is_latent())
      query_parts_.push_back(
          {binder.view(op.rotary_queries.value_or(op.queries)), spec_.rotary_key_dim, layout_.dims[1]});
    if (spec_.sparse) gatherer_.emplace(binder, op, layout_);
    std::size_t floats = 0;  // in a query
    for (const QueryPart& part : query_parts_) floats += part.padded_dim;
    binder.need_thread_scratch(gathered_bytes() + held_summaries_ * summary_bytes(spec_.head_dim) +
                               attention_workspace_bytes(layout_, max_queries_) +
                               max_queries_ * floats * sizeof(float));
    pool_.need(max_queries_ * summary_bytes(spec_.head_dim));
  }

  void run(const Worker& worker) override;
  int count_tasks(const RowCounts& counts, int threads) const override;

 private:
  // A unit's queries are numbered by token and then by head.
  struct Unit {
    int first_row, rows;
    int first_head, heads;
  };

  // A unit's later splits find its totals here. The pointer is null until the first split is done, and after
  // the last.
  struct alignas(kCacheLine) Relay {
    std::atomic<std::byte*> totals{nullptr};
  };

  struct Run {
    int first_row, rows;
    int first_tile, tiles;  // key tiles

    std::int64_t work() const { return std::int64_t{rows} * tiles; }
  };

  // A division says how a step's work is shared among some threads.
  struct Division {
    std::int64_t work = 0;
    int target_tasks = 0;
    int run_tokens = 0;   // the longest run
    int heads = 0;        // in a unit
    int group_units = 0;  // for one KV head
    int units = 0;        // for one run
    int held_summaries = 0;

    int split_tiles(const Run& run) const {
      const int splits = static_cast<int>(ceil_div(run.work() * target_tasks, work * units));
      if (splits == 1) return run.tiles;
      return std::clamp(ceil_div(run.tiles, splits), kMinSplitTiles, held_summaries / (run.rows * heads));
    }
  };

  class Task;

  std::size_t gathered_bytes() const { return gatherer_ ? round_up(gatherer_->tile_bytes(), kCacheLine) : 0; }
  int key_count(int row) const {
    const int position = *positions_.row<std::int32_t>(row);
    return gatherer_ ? gatherer_->key_count(position) : position + 1;
  }
  int first_key(int row) const {
    return spec_.window > 0 && !gatherer_ ? std::max(0, key_count(row) - spec_.window) : 0;
  }
  int sequence(int row) const { return *sequences_.row<std::int32_t>(row); }
  Run run_before(int end_row, int max_rows) const;
  int unit_heads(int runs, int threads) const;
  Division divide(int rows, int threads) const;

  const KernelSet& kernels_;
  ScratchPool& pool_;
  const op::AttentionSpec spec_;
  const std::vector<float>& sinks_;
  const CacheLayout layout_;
  const decltype(KernelSet::attend) attend_;
  const float query_scale_;
  const int max_queries_;     // in a unit
  const int held_summaries_;  // by each thread
  const Rows rows_;
  const BufferView positions_, sequences_, block_table_, cache_, output_;
  std::vector<QueryPart> query_parts_;
  std::optional<KeyGatherer> gatherer_;
  std::vector<Relay> relays_;  // one for each unit that is split
};

// A task is one thread's work on a unit.
class BoundAttention::Task {
 public:
  Task(const BoundAttention& bound, const Unit& unit, std::byte* scratch)
      : op_(bound),
        unit_(unit),
        query_count_(unit.rows * unit.heads),
        gathered_(scratch),
        held_{scratch + bound.gathered_bytes(), summary_bytes(bound.spec_.head_dim)},
        workspace_(held_.row(bound.held_summaries_)),
        queries_(reinterpret_cast<float*>(workspace_ +
                                          attention_workspace_bytes(bound.layout_, bound.max_queries_))) {
    float* to = queries_;
    for (int query = 0; query < query_count_; ++query) {
      first_keys_[query] = bound.first_key(row(query));
      key_counts_[query] = bound.key_count(row(query));
      for (const QueryPart& part : bound.query_parts_) {
        bound.kernels_.unary(UnaryKind::Scale, part.rows.row<float>(row(query)) + head(query) * part.dim,
                             scales_queries() ? bound.query_scale_ : 1, part.dim, to);
        to = std::fill_n(to + part.dim, part.padded_dim - part.dim, 0.0F);
      }
    }
  }

  void run_whole() {
    start_totals(held_);
    for (int start = first_tile_start(0); start < keys(); start += kKeyTileSize) attend(start, held_, false);
    for (int query = 0; query < query_count_; ++query) write_output(query, held_);
  }

  void run_first_split(int end, Relay& relay, int thread) {
    const BufferView totals{op_.pool_.acquire(thread), held_.stride};
    start_totals(totals);
    for (int start = first_tile_start(0); start < end; start += kKeyTileSize) attend(start, totals, false);
    for (int query = 0; query < query_count_; ++query) hand_over(query, totals, end);
    relay.totals.store(totals.data, std::memory_order_release);
  }

  // Totals are handed over query by query, so that many splits can fold at once. The split before this one
  // was claimed earlier, by a thread that is at work on it.
  void run_later_split(int begin, int max_keys, Relay& relay) {
    const int end = std::min(keys(), begin + max_keys);
    BufferView totals{nullptr, held_.stride};
    const auto has_arrived = [&](int query) {
      if (totals.data == nullptr) totals.data = relay.totals.load(std::memory_order_acquire);
      return totals.data != nullptr && folded_keys(query, totals).load(std::memory_order_acquire) == begin;
    };
    const auto held = [&](int start) {
      return BufferView{held_.row((start - begin) / kKeyTileSize * query_count_), held_.stride};
    };

    int held_end = begin;
    for (; held_end < end && !has_arrived(query_count_ - 1); held_end += kKeyTileSize)
      attend(held_end, held(held_end), true);
    for (int query = 0; query < query_count_; ++query) {
      while (!has_arrived(query)) std::this_thread::yield();
      for (int start = std::max(begin, first_tile_start(query));
           start < std::min(held_end, key_counts_[query]); start += kKeyTileSize) {
        op_.kernels_.fold(held(start).row<Summary>(query), op_.spec_.head_dim, totals.row<Summary>(query));
      }
      if (held_end >= end) hand_over(query, totals, end);
    }
    if (held_end < end) {
      for (int start = held_end; start < end; start += kKeyTileSize) attend(start, totals, false);
      for (int query = 0; query < query_count_; ++query) hand_over(query, totals, end);
    }
    if (end < keys()) return;
    relay.totals.store(nullptr, std::memory_order_relaxed);
    op_.pool_.release(totals.data);
  }

 private:
  // Other kernels round the queries as the model gave them, and scale the scores.
  bool scales_queries() const { return op_.layout_.operands == Operands::F32; }
  int keys() const { return key_counts_[query_count_ - 1]; }
  int first_tile_start(int query) const { return first_keys_[query] / kKeyTileSize * kKeyTileSize; }
  int row(int query) const { return unit_.first_row + query / unit_.heads; }
  std::size_t head(int query) const { return unit_.first_head + query % unit_.heads; }

  static std::atomic_ref<int> folded_keys(int query, BufferView totals) {
    return std::atomic_ref(totals.row<Summary>(query)->folded_keys);
  }

  // Before its first key, a query has seen its sink, or nothing.
  void start_totals(BufferView totals) const {
    for (int query = 0; query < query_count_; ++query) {
      Summary* const total = totals.row<Summary>(query);
      std::fill_n(totals.row(query), totals.stride, std::byte{0});
      total->maximum = std::numeric_limits<float>::lowest();
      if (op_.sinks_.empty()) continue;
      total->maximum = std::max(op_.sinks_[head(query)] * std::numbers::log2e_v<float>, total->maximum);
      total->sum = 1;
    }
  }

  void attend(int start, BufferView summaries, bool fresh) {
    const int kv_head = unit_.first_head / op_.spec_.group_size();
    AttentionTile tile{
        .start = start,
        .first_keys = first_keys_.data(),
        .key_counts = key_counts_.data(),
        .query_count = query_count_,
        .queries = queries_,
        .scale = scales_queries() ? 1 : op_.query_scale_,
        .kv_blocks = op_.block_table_.row<std::int32_t>(op_.sequence(unit_.first_row)),
        .cache = op_.cache_.data + kv_head * head_bytes(op_.layout_),
        .kv_block_stride = op_.cache_.stride,
        .layout = op_.layout_,
        .summaries = summaries.data,
        .summary_stride = summaries.stride,
        .fresh = fresh,
        .workspace = workspace_,
        .same_queries = std::exchange(has_attended_, true),
    };
    if (!op_.gatherer_) return op_.attend_(tile);

    // The kernel takes the gathered keys for a whole sequence.
    static constexpr std::array<std::int32_t, kKeyTileSize / kKvBlockSize> kInOrder{0, 1, 2, 3, 4, 5, 6, 7};
    const int count = std::min(kKeyTileSize, keys() - start);
    std::array<int, kMaxQueries> counts;
    std::fill_n(counts.begin(), query_count_, count);
    op_.gatherer_->gather(unit_.first_row, kv_head, start, count, gathered_);
    tile.start = 0;
    tile.key_counts = counts.data();
    tile.kv_blocks = kInOrder.data();
    tile.cache = gathered_;
    tile.kv_block_stride = head_bytes(op_.layout_);
    op_.attend_(tile);
  }

  // Passes a query's totals to the next split, or after the last split to the output.
  void hand_over(int query, BufferView totals, int end) const {
    if (end == keys()) return write_output(query, totals);
    folded_keys(query, totals).store(end, std::memory_order_release);
  }

  void write_output(int query, BufferView totals) const {
    const int dim = op_.spec_.head_dim;
    const Summary* total = totals.row<Summary>(query);
    op_.kernels_.unary(UnaryKind::Scale, reinterpret_cast<const float*>(total + 1), 1 / total->sum, dim,
                       op_.output_.row<float>(row(query)) + head(query) * dim);
  }

  const BoundAttention& op_;
  const Unit unit_;
  const int query_count_;
  std::byte* const gathered_;
  const BufferView held_;
  std::byte* const workspace_;
  float* const queries_;
  std::array<int, kMaxQueries> first_keys_, key_counts_;
  bool has_attended_ = false;
};

// The windows of a run leave no gap, so each of its tiles has a key that some row sees.
BoundAttention::Run BoundAttention::run_before(int end_row, int max_rows) const {
  int first = end_row - 1;
  while (first > 0 && end_row - first < max_rows && sequence(first - 1) == sequence(first) &&
         key_count(first - 1) >= first_key(first)) {
    --first;
  }
  const int first_tile = first_key(first) / kKeyTileSize;
  return {first, end_row - first, first_tile, ceil_div(key_count(end_row - 1), kKeyTileSize) - first_tile};
}

// A unit takes a whole group of heads, or a part of one if that is too large or leaves threads without a
// unit.
int BoundAttention::unit_heads(int runs, int threads) const {
  const int group = spec_.group_size();
  const int wanted_parts =
      std::min(ceil_div(threads, runs * (spec_.query_heads / group)), group / kMinUnitHeads);
  return ceil_div(group, std::max(wanted_parts, ceil_div(group, max_queries_)));
}

BoundAttention::Division BoundAttention::divide(int rows, int threads) const {
  const int fair_share = rows * spec_.query_heads / (kUnitsPerThread * threads);
  const int queries =
      std::clamp(fair_share / kMinUnitQueries * kMinUnitQueries, kMinUnitQueries, max_queries_);
  Division division{.target_tasks = threads == 1 ? 1 : kAttentionTasksPerThread * threads,
                    .run_tokens = gatherer_ ? 1 : std::max(1, queries / spec_.group_size()),
                    .held_summaries = held_summaries_};
  int runs = 0;
  for (int end = rows; end > 0; ++runs) {
    const Run run = run_before(end, division.run_tokens);
    division.work += run.work();
    end = run.first_row;
  }
  division.heads = unit_heads(runs, threads);
  division.group_units = ceil_div(spec_.group_size(), division.heads);
  division.units = spec_.kv_heads * division.group_units;
  return division;
}

int BoundAttention::count_tasks(const RowCounts& counts, int threads) const {
  int end = rows_.count(counts);
  if (end == 0) return 0;
  const Division division = divide(end, threads);
  int tasks = 0;
  while (end > 0) {
    const Run run = run_before(end, division.run_tokens);
    tasks += division.units * ceil_div(run.tiles, division.split_tiles(run));
    end = run.first_row;
  }
  return tasks;
}

// Runs are taken from the last row back: late tokens see more keys, and long tasks should come first.
void BoundAttention::run(const Worker& worker) {
  const int rows = rows_.count(worker.counts);
  if (rows == 0) return;
  const Division division = divide(rows, worker.threads);
  const auto [work, target_tasks, run_tokens, heads, group_units, units, held_summaries] = division;
  // Tiny weights would otherwise make subnormal products with the values' units.
  std::optional<FlushToZero> flush;
  if (layout_.operands != Operands::F32) flush.emplace();
  const int group = spec_.group_size();

  int task = claim();
  for (int end = rows, first_task = 0, first_relay = 0; end > 0;) {
    const Run run = run_before(end, division.run_tokens);
    const int split_tiles = division.split_tiles(run);
    const int splits = ceil_div(run.tiles, split_tiles);
    const int split_keys = split_tiles * kKeyTileSize;
    // The units take turns, so that few threads queue on one relay.
    for (; task < first_task + splits * units; task = claim()) {
      const int unit = (task - first_task) % units;
      const int split = (task - first_task) / units;
      const int skipped = unit % group_units * heads;  // the group's heads before this unit
      Task part(
          *this,
          {run.first_row, run.rows, unit / group_units * group + skipped, std::min(heads, group - skipped)},
          worker.scratch);
      const int begin = run.first_tile * kKeyTileSize + split * split_keys;
      if (splits == 1) {
        part.run_whole();
      } else if (split == 0) {
        part.run_first_split(begin + split_keys, relays_[first_relay + unit], worker.thread);
      } else {
        part.run_later_split(begin, split_keys, relays_[first_relay + unit]);
      }
    }
    first_task += splits * units;
    if (splits > 1) first_relay += units;
    end = run.first_row;
  }
}

}  // namespace

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Attention& op) {
  return std::make_unique<BoundAttention>(binder, op);
}

}  // namespace moesaic::cpu
