#include "backend/cpu/attention_step.h"

#include <array>
#include <thread>

namespace moesaic::cpu {
namespace {

// A unit is cut if it has more than one such share of the work, so fewer units are cut than there are shares.
constexpr int kSharesPerThread = 2;
constexpr int kLeastRangeBlocks = 2;  // passing the totals on costs a good part of one block
constexpr int kHeldSummaries = 256;   // by one thread

}  // namespace

// One thread's work on a unit.
class AttentionStep::Task {
 public:
  Task(const AttentionStep& step, const Unit& unit, std::byte* scratch)
      : step_(step),
        unit_(unit),
        query_count_(unit.rows * unit.heads),
        held_{scratch, summary_bytes(step.shape_.value_dim)},
        queries_(held_.row(kHeldSummaries)) {
    for (int row = 0; row < unit.rows; ++row) {
      std::fill_n(key_counts_.begin() + std::ptrdiff_t{row} * unit.heads, unit.heads,
                  step.key_count(unit.first_row + row));
    }
    step.gather_queries(unit, queries_);
  }

  void run_whole() const {
    for (int start = 0; start < keys(); start += kKeyBlock) attend(start, held_.data, start == 0);
    write_outputs(held_);
  }

  void run_range(int begin, int blocks, Relay& relay) const {
    const int end = std::min(keys(), begin + blocks * kKeyBlock);
    if (begin == 0) {
      relay.totals = step_.pool_.acquire();
      for (int start = 0; start < end; start += kKeyBlock) attend(start, relay.totals, start == 0);
    } else {
      const auto held = [&](int start) { return held_.row((start - begin) / kKeyBlock * query_count_); };
      for (int start = begin; start < end; start += kKeyBlock) attend(start, held(start), true);
      // The range before this one was claimed earlier, by a thread that is at work on it.
      while (relay.folded_keys.load(std::memory_order_acquire) != begin) std::this_thread::yield();
      for (int start = begin; start < end; start += kKeyBlock)
        fold(start, {held(start), held_.stride}, {relay.totals, held_.stride});
    }
    if (end == keys()) {
      write_outputs({relay.totals, held_.stride});
      step_.pool_.release(relay.totals);
    }
    relay.folded_keys.store(end == keys() ? 0 : end, std::memory_order_release);
  }

 private:
  int keys() const { return key_counts_[query_count_ - 1]; }

  void attend(int start, std::byte* summaries, bool fresh) const {
    step_.attend(unit_, queries_,
                 {
                     .start = start,
                     .key_counts = key_counts_.data(),
                     .query_count = query_count_,
                     .pages = step_.page_table_.row<std::int32_t>(step_.sequence(unit_.first_row)),
                     .cache = step_.cache_.data,
                     .page_stride = step_.cache_.stride,
                     .cache_type = step_.cache_type_,
                     .scale = step_.scale_,
                     .summaries = summaries,
                     .summary_stride = held_.stride,
                     .fresh = fresh,
                     .scratch = queries_ + round_up(step_.shape_.query_bytes, kCacheLine),
                 });
  }

  void fold(int start, BufferView block, BufferView totals) const {
    for (int query = 0; query < query_count_; ++query) {
      if (key_counts_[query] > start)
        step_.kernels_.fold(block.row<Summary>(query), step_.shape_.value_dim, totals.row<Summary>(query));
    }
  }

  void write_outputs(BufferView totals) const {
    const int dim = step_.shape_.value_dim;
    for (int query = 0; query < query_count_; ++query) {
      const Summary* total = totals.row<Summary>(query);
      const std::size_t head = unit_.first_head + query % unit_.heads;
      step_.kernels_.scale(reinterpret_cast<const float*>(total + 1), 1 / total->sum, dim,
                           step_.output_.row<float>(unit_.first_row + query / unit_.heads) + head * dim);
    }
  }

  const AttentionStep& step_;
  const Unit unit_;
  const int query_count_;
  const BufferView held_;
  std::byte* const queries_;
  std::array<int, kMostQueries> key_counts_;
};

void AttentionStep::reserve(Binder& binder) {
  static_assert(kLeastRangeBlocks * kMostQueries <= kHeldSummaries);
  binder.need_thread_scratch(kHeldSummaries * summary_bytes(shape_.value_dim) +
                             round_up(shape_.query_bytes, kCacheLine) + shape_.scratch_bytes);
  pool_.need(kMostQueries * summary_bytes(shape_.value_dim));
  relays_ = std::vector<Relay>(std::size_t{kSharesPerThread} * binder.threads);
}

AttentionStep::Run AttentionStep::run_before(int end_row) const {
  int first = end_row - 1;
  while (first > 0 && end_row - first < shape_.run_tokens && sequence(first - 1) == sequence(first)) --first;
  return {first, end_row - first, ceil_div(key_count(end_row - 1), kKeyBlock)};
}

// Runs are taken from the last row back: late tokens see more keys, and long tasks should come first.
void AttentionStep::run(const Worker& worker) {
  const int rows = rows_.count(worker.counts);
  if (rows == 0) return;
  int runs = 0;
  std::int64_t work = 0;
  for (int end = rows; end > 0; ++runs) {
    const Run run = run_before(end);
    work += run.work();
    end = run.first_row;
  }
  const int shares = worker.threads == 1 ? 1 : kSharesPerThread * worker.threads;
  const int heads = unit_heads(ceil_div(shares, runs));
  const int units = ceil_div(shape_.heads, heads);  // of each run

  int task = claim();
  for (int end = rows, first_task = 0, first_relay = 0; end > 0;) {
    const Run run = run_before(end);
    const int wanted_ranges = static_cast<int>(ceil_div(run.work() * shares, work * units));
    const int range_blocks = wanted_ranges == 1
                                 ? run.blocks
                                 : std::clamp(ceil_div(run.blocks, wanted_ranges), kLeastRangeBlocks,
                                              kHeldSummaries / (run.rows * heads));
    const int ranges = ceil_div(run.blocks, range_blocks);
    // The units take turns, so that few threads queue on one relay.
    for (; task < first_task + ranges * units; task = claim()) {
      const int unit = (task - first_task) % units;
      const int range = (task - first_task) / units;
      const Task part(*this,
                      {run.first_row, run.rows, unit * heads, std::min(heads, shape_.heads - unit * heads)},
                      worker.scratch);
      if (ranges == 1) {
        part.run_whole();
      } else {
        part.run_range(range * range_blocks * kKeyBlock, range_blocks, relays_[first_relay + unit]);
      }
    }
    first_task += ranges * units;
    if (ranges > 1) first_relay += units;
    end = run.first_row;
  }
}

}  // namespace moesaic::cpu
