#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/kernels/kernel_set.h"
#include "backend/cpu/ops/prefetcher.h"
#include "backend/cpu/ops/scratch_pool.h"
#include "backend/cpu/packed_weights.h"
#include "core/arithmetic.h"
#include "core/threads/step_progress.h"
#include "program/passes/stages.h"

namespace moesaic::cpu {

// Returns the distance between rows of this size. A kernel walks several rows side by side, and if they were
// a multiple of 2 KiB apart, they would compete for two sets of L1.
inline std::size_t row_stride(std::size_t row_bytes) {
  const std::size_t stride = round_up(row_bytes, kCacheLine);
  return stride % 2048 == 0 ? stride + kCacheLine : stride;
}

// A worker is one of the threads that run an op.
struct Worker {
  const RowCounts& counts;
  int threads;         // that run the op; 1 in a serial stage
  int thread;          // its number in the pool
  std::byte* scratch;  // private to the thread, cache-line aligned, and as large as any op asked for
  int first_task;      // Each worker has another, below `threads`.
};

// A bound op is an op with its buffers and kernels resolved. Every worker calls run() and takes tasks until
// none is left, so a slow core simply does fewer.
class BoundOp {
 public:
  virtual ~BoundOp() = default;
  virtual void run(const Worker& worker) = 0;
  // Returns how many tasks run() makes for this many threads, which may be more than the pool has.
  virtual int count_tasks(const RowCounts& counts, int threads) const = 0;
  // Fetches what the worker's first task will read. Of the op's inputs, only indices are ready by then.
  virtual void prefetch(const Worker& /*worker*/, Prefetcher& /*prefetcher*/) const {}
  virtual void reset() { next_task_.store(0, std::memory_order_relaxed); }

 protected:
  // An op takes its tasks in one of two ways. In both, a thread's numbers only grow, so it can find each task
  // by walking forward from its last.

  // Each worker starts on its own first task, so that the threads do not all meet at the counter.
  template <typename Run>
  void for_each_task(const Worker& worker, int tasks, Run run) {
    for (int task = worker.first_task; task < tasks;) {
      run(task);
      note_step_progress();
      if (tasks <= worker.threads) return;
      task = worker.threads == 1 ? task + 1
                                 : worker.threads + next_task_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  // Returns the next task's number. All earlier tasks have then been started, so a task may wait for them.
  int claim() {
    note_step_progress();
    return next_task_.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  alignas(kCacheLine) std::atomic<int> next_task_{0};
};

// A row kernel reaches an operand through this view, in which a temporary has one row for each worker. A
// lone token's is row 0, as in any other buffer.
struct RowView {
  BufferView rows;
  bool is_temporary = false;

  template <typename T = std::byte>
  T* row(int token_row, const Worker& worker) const {
    return rows.row<T>(is_temporary ? worker.first_task : token_row);
  }
};

// The binder has all that binding an op needs.
struct Binder {
  const Plan& plan;
  const std::vector<int>& reads;  // how many operands of the program read each buffer
  std::byte* memory;
  const KernelSet& kernels;
  const PrefetchPolicy& prefetch;  // It may change once the weights are loaded.
  PackedWeights& weights;
  ScratchPool& pool;
  int threads;
  bool rounds_matmul_inputs = false;
  std::size_t thread_scratch_bytes = 0;
  std::size_t stage_weight_bytes = 0;  // of all ops in the stage that is being bound
  std::set<BufferId> temporaries;      // of the branch that is being bound

  BufferView view(BufferId buffer) const { return plan.view(memory, buffer); }
  RowView row_view(BufferId buffer) const { return {view(buffer), temporaries.contains(buffer)}; }
  FloatType float_type(BufferId buffer) const {
    return float_type_of(plan[buffer].format).value_or(FloatType::F32);
  }
  void need_thread_scratch(std::size_t bytes) {
    thread_scratch_bytes = std::max(thread_scratch_bytes, bytes);
  }
};

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Matmul& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::GatedMatmul& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::HeadMatmul& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Attention& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Indexer& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::CausalConv& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::DeltaRule& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::GroupByExpert& op);
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::Sample& op);
// This op sums a lone token's experts, in parts of its columns. The row kernel leaves such a token to it.
std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::MoeSum& op);

// A row kernel is a bound row-wise op. It may refer to the op that it was bound from. It is like a
// std::function, but can prefetch its own code and data.
class RowKernel {
 public:
  template <typename Closure>
  RowKernel(Closure closure)  // NOLINT(google-explicit-constructor)
      : closure_(std::make_shared<const Closure>(std::move(closure))),
        closure_bytes_(sizeof(Closure)),
        call_([](const void* self, int row, const Worker& worker) {
          (*static_cast<const Closure*>(self))(row, worker);
        }) {}

  void operator()(int row, const Worker& worker) const { call_(closure_.get(), row, worker); }

  void prefetch(Prefetcher& prefetcher) const {
    prefetcher.fetch(closure_.get(), closure_bytes_);
    prefetcher.fetch(code_of(call_));
  }

 private:
  std::shared_ptr<const void> closure_;
  std::size_t closure_bytes_;
  void (*call_)(const void* self, int row, const Worker& worker);
};

RowKernel bind_row(Binder& binder, const op::CacheWrite& op);
RowKernel bind_row(Binder& binder, const op::Compress& op);
RowKernel bind_row(Binder& binder, const op::MixStreams& op);
RowKernel bind_row(Binder& binder, const op::StreamGates& op);
RowKernel bind_row(Binder& binder, const op::Route& op);
RowKernel bind_row(Binder& binder, const op::MoeSum& op);
// Binds any op of a chain but Sample.
RowKernel bind_row_op(Binder& binder, const Op& op);
// Returns whether the op's kernel reaches its rows only through Binder::row_view().
bool uses_row_views(const Op& op);

}  // namespace moesaic::cpu
