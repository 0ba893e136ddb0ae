#include "backend/cpu/ops/row_chain.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace moesaic::cpu {
namespace {

constexpr std::size_t kMaxPrefetchedOperand = std::size_t{64} << 10;

// Within a stage, two buffers share memory only if one overwrites the other in place.
bool share_memory(const MemoryPlan& plan, BufferId a, BufferId b) {
  return plan.offsets[static_cast<std::size_t>(a)] == plan.offsets[static_cast<std::size_t>(b)];
}

bool conflict(const MemoryPlan& plan, const Op& a, const Op& b) {
  for (const auto& [buffer_a, access_a] : operands_of(a)) {
    for (const auto& [buffer_b, access_b] : operands_of(b)) {
      if ((access_a == Access::Write || access_b == Access::Write) && share_memory(plan, buffer_a, buffer_b))
        return true;
    }
  }
  return false;
}

// Returns the buffers that only carry a row from one op of the branch to the next. A thread can use one row
// of them for all tokens, which stays in its L1 and never goes to memory.
std::set<BufferId> find_temporaries(const Binder& binder, const Branch& ops) {
  std::map<BufferId, int> reads;
  std::set<BufferId> written, kept;
  for (const Op* op : ops) {
    for (const auto& [buffer, access] : operands_of(*op)) {
      if (access == Access::Write) written.insert(buffer);
      reads[buffer] += access == Access::Write ? 0 : 1;
      if (!uses_row_views(*op)) kept.insert(buffer);
    }
  }
  for (const auto& [id, count] : reads) {
    const Buffer& buffer = binder.plan[id];
    if (!written.contains(id) || count < binder.reads[static_cast<std::size_t>(id)] ||
        buffer.role != BufferRole::Scratch || buffer.rows.count(binder.plan.capacity) < binder.threads) {
      kept.insert(id);
    }
  }
  std::erase_if(written, [&](BufferId id) {
    return std::ranges::any_of(kept, [&](BufferId other) { return share_memory(binder.plan, id, other); });
  });
  return written;
}

// Returns what an op reads beside its operands: its description, its parameters and its kernel's code.
std::vector<std::span<const std::byte>> constants_of(const Op& op, const KernelSet& kernels) {
  const auto bytes = [](const auto& values) { return std::as_bytes(std::span(values)); };
  const std::span<const std::byte> description = std::as_bytes(std::span(&op, 1));
  if (const auto* norm = std::get_if<op::RmsNorm>(&op))
    return {description, code_of(kernels.rms_norm), bytes(norm->weight)};
  if (const auto* quantize = std::get_if<op::Quantize>(&op))
    return {description, code_of(kernels.quantize), bytes(quantize->formats)};
  if (const auto* route = std::get_if<op::Route>(&op))
    return {description, code_of(kernels.exponentials), bytes(route->rule.bias)};
  if (std::holds_alternative<op::Binary>(op)) return {code_of(kernels.binary)};
  if (std::holds_alternative<op::Rope>(op)) return {code_of(kernels.rope)};
  if (std::holds_alternative<op::CacheWrite>(op)) return {code_of(kernels.encode_cached)};
  return {};
}

class BoundBranch final : public BoundOp {
 public:
  BoundBranch(Binder& binder, Rows rows, const Branch& ops) : rows_(rows) {
    binder.temporaries = find_temporaries(binder, ops);
    std::set<std::byte*> seen;
    for (const Op* op : ops) {
      kernels_.push_back(bind_row_op(binder, *op));
      std::ranges::copy(constants_of(*op, binder.kernels), std::back_inserter(constants_));
      if (const auto* write = std::get_if<op::CacheWrite>(op); write != nullptr && !write->spec.sparse)
        cache_write_ = {binder.view(write->slots), binder.view(write->cache)};
      for (const auto& [id, access] : operands_of(*op)) {
        const bool by_row = access != Access::AnyRow && binder.plan[id].role != BufferRole::Cache;
        if (by_row && seen.insert(binder.view(id).data).second) operands_.push_back(binder.row_view(id));
      }
    }
    binder.temporaries.clear();
  }

  int count_tasks(const RowCounts& counts, int threads) const override {
    const int rows = rows_.count(counts);
    return ceil_div(rows, task_rows(rows, threads));
  }

  // With a row for each thread, cache misses would take most of the time: the weights that have streamed by
  // since the last layer have evicted everything, even the code.
  void prefetch(const Worker& worker, Prefetcher& prefetcher) const override {
    const int rows = rows_.count(worker.counts);
    const int row = worker.first_task;
    if (rows > worker.threads || row >= rows) return;
    for (const RowKernel& kernel : kernels_) kernel.prefetch(prefetcher);
    for (const std::span<const std::byte> bytes : constants_) prefetcher.fetch(bytes);
    const auto fetch = [&](const std::byte* start, std::size_t bytes) {
      if (bytes <= kMaxPrefetchedOperand) prefetcher.fetch(start, bytes);
    };
    if (cache_write_) {
      const auto& [slots, cache] = *cache_write_;
      fetch(cache.row(*slots.row<std::int32_t>(row) / kKvBlockSize), cache.stride);
    }
    for (const RowView& operand : operands_) fetch(operand.row(row, worker), operand.rows.stride);
  }

  void run(const Worker& worker) override {
    const int rows = rows_.count(worker.counts);
    const int height = task_rows(rows, worker.threads);
    for_each_task(worker, ceil_div(rows, height), [&](int task) {
      for (int row = task * height; row < std::min(rows, (task + 1) * height); ++row) {
        for (const RowKernel& kernel : kernels_) kernel(row, worker);
      }
    });
  }

 private:
  struct CacheOperands {
    BufferView slots, cache;
  };

  // A task has up to a KV block of tokens, so that in a long prompt two threads seldom store into one line of
  // the KV cache.
  static int task_rows(int rows, int threads) { return std::clamp(rows / (4 * threads), 1, kKvBlockSize); }

  const Rows rows_;
  std::vector<RowKernel> kernels_;
  // The rest serves only to prefetch.
  std::vector<std::span<const std::byte>> constants_;
  std::vector<RowView> operands_;
  std::optional<CacheOperands> cache_write_;
};

}  // namespace

std::vector<Branch> split_into_branches(const MemoryPlan& plan, std::span<const Op> ops) {
  // Each op's label is the first op of its branch.
  std::vector<std::size_t> labels(ops.size());
  for (std::size_t index = 0; index < ops.size(); ++index) {
    labels[index] = index;
    for (std::size_t earlier = 0; earlier < index; ++earlier) {
      if (!conflict(plan, ops[earlier], ops[index])) continue;
      const auto [kept, dropped] = std::minmax({labels[earlier], labels[index]});
      std::ranges::replace(std::span(labels).first(index + 1), dropped, kept);
    }
  }
  std::vector<Branch> branches(ops.size());
  for (std::size_t index = 0; index < ops.size(); ++index) branches[labels[index]].push_back(&ops[index]);
  std::erase_if(branches, [](const Branch& branch) { return branch.empty(); });
  return branches;
}

std::unique_ptr<BoundOp> bind_branch(Binder& binder, Rows rows, const Branch& ops) {
  return std::make_unique<BoundBranch>(binder, rows, ops);
}

}  // namespace moesaic::cpu
