#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/sparse/key_scorer.h"
#include "backend/cpu/ops/sparse/streaming_top_k.h"

namespace moesaic::cpu {
namespace {

constexpr int kIndexerTasksPerThread = 2;
constexpr int kMinSplitKeys = 4 * KeyScorer::kTileKeys;
// The selectors of a run hold this many candidates at most, unless those of one row need more.
constexpr std::size_t kMaxRunRoom = 1 << 16;

// A selector finds one selection of one row.
struct Selector {
  StreamingTopK top_k;
  float unit_maximum;  // over the keys so far of a candidate that has several
};

// Divides the indexer among the threads. A run is some of one sequence's rows, which share each tile of keys.
// A run that would keep the other threads waiting is cut into splits, each a range of candidates. Every split
// leaves its best in the pool, and the last to finish picks among those. The ranking is a total order, so the
// result does not depend on the cuts.
class BoundIndexer final : public BoundOp {
 public:
  BoundIndexer(Binder& binder, const op::Indexer& op)
      : kernels_(binder.kernels),
        pool_(binder.pool),
        spec_(op.selection),
        scorer_(binder, op),
        dim_(op.spec.head_dim),
        heads_(binder.plan[op.queries].width / dim_),
        row_selections_(spec_.per_head ? heads_ : 1),
        unit_keys_(spec_.per_head ? spec_.unit : 1),
        room_(StreamingTopK::room_for(spec_.top_k)),
        run_rows_(std::max(1, std::min(scorer_.block_queries() / heads_,
                                       static_cast<int>(kMaxRunRoom / room_) / row_selections_))),
        rows_(binder.plan[op.output].rows),
        queries_(binder.view(op.queries)),
        positions_(binder.view(op.source.positions)),
        sequences_(binder.view(op.source.sequences)),
        block_table_(binder.view(op.source.block_table)),
        output_(binder.view(op.output)),
        ones_(op.head_weights ? 0 : heads_, 1.0F),
        head_weights_(op.head_weights ? binder.view(*op.head_weights)
                                      : BufferView{reinterpret_cast<std::byte*>(ones_.data()), 0}),
        // A run is split only if it has more than one task's part of the work.
        finished_(std::size_t{2} * kIndexerTasksPerThread * binder.threads),
        results_offset_(
            pool_.reserve(finished_.size() * run_selections() * spec_.top_k * sizeof(ScoredCandidate))) {
    binder.need_thread_scratch(
        scorer_.scratch_bytes(run_rows_ * heads_) + run_rows_ * sizeof(std::byte*) * heads_ +
        run_selections() * (sizeof(Selector) + room_ * sizeof(ScoredCandidate)) + room_ * sizeof(float));
  }

  int count_tasks(const RowCounts& counts, int threads) const override {
    int tasks = 0;
    for_each_run(counts, threads, [&](const Run& run) { tasks += run.splits; });
    return tasks;
  }

  void run(const Worker& worker) override;

 private:
  struct Run {
    int first_row, rows;
    int candidates;  // of its last row, or 0 if that keeps all
    int split_candidates = 0, splits = 1;
    int first_result = 0;  // the place of its first split among all splits of the step
  };

  class Task;

  std::size_t run_selections() const { return std::size_t{1} * run_rows_ * row_selections_; }
  int candidates(int row) const { return spec_.candidates(*positions_.row<std::int32_t>(row) + 1); }
  int sequence(int row) const { return *sequences_.row<std::int32_t>(row); }

  Run run_before(int end_row) const {
    int first = end_row - 1;
    while (first > 0 && end_row - first < run_rows_ && sequence(first - 1) == sequence(first)) --first;
    const int last = candidates(end_row - 1);
    return {first, end_row - first, last > spec_.top_k ? last : 0};
  }

  // Runs are taken from the last row back, since long tasks should come first.
  template <typename Visit>
  void for_each_run(const RowCounts& counts, int threads, Visit visit) const {
    const auto work_of = [](const Run& run) { return std::int64_t{run.rows} * run.candidates; };
    std::int64_t work = 0;
    for (int end = rows_.count(counts); end > 0; end = run_before(end).first_row)
      work += work_of(run_before(end));
    const int tasks = threads == 1 ? 1 : kIndexerTasksPerThread * threads;
    for (int end = rows_.count(counts), results = 0; end > 0;) {
      Run run = run_before(end);
      if (run.candidates > 0) {
        const auto wanted = static_cast<int>(ceil_div(work_of(run) * tasks, work));
        const int step = ceil_div(kMinSplitKeys, unit_keys_);
        run.split_candidates = round_up(ceil_div(run.candidates, wanted), step);
        run.splits = ceil_div(run.candidates, run.split_candidates);
      }
      run.first_result = results;
      visit(run);
      if (run.splits > 1) results += run.splits;
      end = run.first_row;
    }
  }

  const KernelSet& kernels_;
  ScratchPool& pool_;
  const op::SelectionSpec spec_;
  const KeyScorer scorer_;
  const int dim_, heads_, row_selections_;
  const int unit_keys_;  // the cached keys of a candidate
  const std::size_t room_;
  const int run_rows_;  // at most
  const Rows rows_;
  const BufferView queries_, positions_, sequences_, block_table_, output_;
  std::vector<float> ones_;
  const BufferView head_weights_;
  std::vector<std::atomic<int>> finished_;  // the splits of a run, at its `first_result`
  const std::size_t results_offset_;
};

// A task is one thread's work on one split of a run.
class BoundIndexer::Task {
 public:
  Task(BoundIndexer& bound, const Run& run, std::byte* scratch)
      : op_(bound),
        run_(run),
        scratch_(scratch),
        queries_(reinterpret_cast<const std::byte**>(
                     scratch + bound.scorer_.scratch_bytes(bound.run_rows_ * bound.heads_)),
                 std::size_t{1} * run.rows * bound.heads_),
        selectors_(reinterpret_cast<Selector*>(queries_.data() + queries_.size()),
                   std::size_t{1} * run.rows * bound.row_selections_) {
    for (int query = 0; query < std::ssize(queries_); ++query) {
      queries_[query] = bound.queries_.row(run.first_row + query / bound.heads_) +
                        sizeof(float) * bound.dim_ * (query % bound.heads_);
    }
  }

  void run(int split) {
    if (run_.candidates == 0) return keep_all();
    start_selectors();
    const int first = split * run_.split_candidates;
    scan(first * op_.unit_keys_, std::min(run_.candidates, first + run_.split_candidates) * op_.unit_keys_);
    if (run_.splits > 1 && !merge(split)) return;
    for (std::size_t index = 0; index < selectors_.size(); ++index) {
      const std::span<std::int32_t> numbers = output(index);
      const auto end =
          std::ranges::transform(selectors_[index].top_k.best(), numbers.begin(), &ScoredCandidate::number);
      std::fill(end.out, numbers.end(), -1);
    }
  }

 private:
  int row_of(std::size_t selector) const {
    return run_.first_row + static_cast<int>(selector) / op_.row_selections_;
  }
  std::span<std::int32_t> output(std::size_t selector) const {
    const std::size_t top_k = op_.spec_.top_k;
    return {op_.output_.row<std::int32_t>(row_of(selector)) + selector % op_.row_selections_ * top_k, top_k};
  }
  // A split leaves `top_k` places for each selector, and a number of -1 marks an empty one.
  std::span<ScoredCandidate> result(int split, std::size_t selector) const {
    const std::size_t top_k = op_.spec_.top_k;
    auto* const all = reinterpret_cast<ScoredCandidate*>(op_.pool_.region(op_.results_offset_));
    return {all + ((run_.first_result + split) * op_.run_selections() + selector) * top_k, top_k};
  }

  void keep_all() const {
    for (std::size_t index = 0; index < selectors_.size(); ++index) {
      const std::span<std::int32_t> numbers = output(index);
      const auto end = numbers.begin() + op_.candidates(row_of(index));
      std::iota(numbers.begin(), end, 0);
      std::fill(end, numbers.end(), -1);
    }
  }

  void start_selectors() {
    auto* const kept = reinterpret_cast<ScoredCandidate*>(selectors_.data() + selectors_.size());
    auto* const scores = reinterpret_cast<float*>(kept + selectors_.size() * op_.room_);
    for (std::size_t index = 0; index < selectors_.size(); ++index) {
      std::construct_at(
          &selectors_[index],
          Selector{StreamingTopK(op_.spec_.top_k, kept + index * op_.room_, scores), -INFINITY});
    }
  }

  void scan(int begin, int end) {
    constexpr int kTile = KeyScorer::kTileKeys;
    const auto* const blocks = op_.block_table_.row<KvBlockId>(op_.sequence(run_.first_row));
    for (int first = begin; first < end; first += kTile) {
      const int keys = std::min(kTile, end - first);
      op_.scorer_.prefetch(blocks, first + keys, std::min(kTile, end - first - keys));
      const float* products = op_.scorer_.score(queries_, first > begin, blocks, first, keys, scratch_);
      for (std::size_t index = 0; index < selectors_.size(); ++index) {
        const int row = row_of(index);
        const int visible = std::min(keys, op_.candidates(row) * op_.unit_keys_ - first);
        if (op_.spec_.per_head) {
          add_maxima(selectors_[index], products + index * KeyScorer::kScoreStride, first, visible);
        } else {
          add_sums(selectors_[index], products + index * op_.heads_ * KeyScorer::kScoreStride, row, first,
                   visible);
        }
      }
      note_step_progress();
    }
  }

  void add_sums(Selector& selector, const float* products, int row, int first, int keys) const {
    std::array<float, KeyScorer::kTileKeys> scores;
    op_.kernels_.sum_positive(products, KeyScorer::kScoreStride, op_.head_weights_.row<float>(row),
                              op_.heads_, KeyScorer::kTileKeys, scores.data());
    StreamingTopK top_k = selector.top_k;  // a local copy stays in registers
    for (int key = 0; key < keys; ++key) top_k.add(scores[key], first + key);
    selector.top_k = top_k;
  }

  void add_maxima(Selector& selector, const float* products, int first, int keys) const {
    const int unit = op_.unit_keys_;
    for (int key = 0; key < keys;) {
      const int count = std::min(keys - key, unit - (first + key) % unit);
      selector.unit_maximum = std::max(selector.unit_maximum, op_.kernels_.maximum(products + key, count));
      key += count;
      if ((first + key) % unit == 0)
        selector.top_k.add(std::exchange(selector.unit_maximum, -INFINITY), (first + key) / unit - 1);
    }
  }

  // Returns true for the last split to finish, whose selectors then have the best of all splits.
  bool merge(int split) {
    for (std::size_t index = 0; index < selectors_.size(); ++index) {
      const std::span<ScoredCandidate> places = result(split, index);
      const auto end = std::ranges::copy(selectors_[index].top_k.best(), places.begin()).out;
      if (end != places.end()) end->number = -1;
    }
    std::atomic<int>& finished = op_.finished_[run_.first_result];
    if (finished.fetch_add(1, std::memory_order_acq_rel) + 1 < run_.splits) return false;
    finished.store(0, std::memory_order_relaxed);
    start_selectors();
    for (std::size_t index = 0; index < selectors_.size(); ++index) {
      for (int earlier = 0; earlier < run_.splits; ++earlier) {
        for (const ScoredCandidate& candidate : result(earlier, index)) {
          if (candidate.number < 0) break;
          selectors_[index].top_k.add(candidate.score, candidate.number);
        }
      }
    }
    return true;
  }

  BoundIndexer& op_;
  const Run run_;
  std::byte* const scratch_;  // the scorer's
  const std::span<const std::byte*> queries_;
  const std::span<Selector> selectors_;
};

void BoundIndexer::run(const Worker& worker) {
  int task = claim();
  int first_task = 0;
  for_each_run(worker.counts, worker.threads, [&](const Run& run) {
    for (; task < first_task + run.splits; task = claim())
      Task(*this, run, worker.scratch).run(task - first_task);
    first_task += run.splits;
  });
}

}  // namespace

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Indexer& op) {
  return std::make_unique<BoundIndexer>(binder, op);
}

}  // namespace moesaic::cpu
