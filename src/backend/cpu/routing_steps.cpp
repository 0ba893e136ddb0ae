#include <cstdint>
#include <numeric>

#include "backend/cpu/step.h"
#include "backend/cpu/top_k.h"

namespace moesaic::cpu {
namespace {

// A counting sort by one thread: a few nanoseconds a pair, against the millions of multiply-adds that each
// costs.
class GroupByExpertStep final : public Step {
 public:
  GroupByExpertStep(Binder& binder, const op::GroupByExpert& op)
      : rows_(binder.plan[op.experts].rows),
        top_k_(binder.plan[op.experts].width),
        expert_count_(binder.plan[op.offsets].width - 1),
        experts_(binder.view(op.experts)),
        source_rows_(binder.view(op.source_rows)),
        pair_rows_(binder.view(op.pair_rows)),
        offsets_(binder.view(op.offsets).row<std::int32_t>(0)),
        load_(binder.view(op.load).row<std::int64_t>(0)) {}

  void run(const Worker& worker) override {
    if (claim() != 0) return;
    const int rows = rows_.count(worker.counts);
    // Entry e + 1 holds in turn expert e's count, its first row, and the end of its rows.
    std::int32_t* cursors = offsets_ + 1;
    std::fill_n(offsets_, expert_count_ + 1, 0);
    for (int row = 0; row < rows; ++row) {
      for (int place = 0; place < top_k_; ++place) ++cursors[experts_.row<std::int32_t>(row)[place]];
    }
    for (int expert = 0; expert < expert_count_; ++expert) load_[expert] += cursors[expert];
    std::exclusive_scan(cursors, cursors + expert_count_, cursors, 0);
    for (int row = 0; row < rows; ++row) {
      for (int place = 0; place < top_k_; ++place) {
        const int sorted = cursors[experts_.row<std::int32_t>(row)[place]]++;
        *source_rows_.row<std::int32_t>(sorted) = row;
        pair_rows_.row<std::int32_t>(row)[place] = sorted;
      }
    }
  }

 private:
  const Rows rows_;
  const int top_k_;
  const int expert_count_;
  const BufferView experts_, source_rows_, pair_rows_;
  std::int32_t* const offsets_;
  std::int64_t* const load_;
};

}  // namespace

std::unique_ptr<Step> bind_step(Binder& binder, const op::GroupByExpert& op) {
  return std::make_unique<GroupByExpertStep>(binder, op);
}

RowKernel bind_row(Binder& binder, const op::Route& op) {
  const int expert_count = binder.plan[op.logits].width;
  const int top_k = binder.plan[op.experts].width;
  binder.need_thread_scratch(expert_count * sizeof(float));
  return [=, &kernels = binder.kernels, renormalize = op.rule.renormalize, logits = binder.view(op.logits),
          experts = binder.view(op.experts),
          weights = binder.view(op.weights)](int row, const Worker& worker) {
    const std::span<const float> scores(logits.row<float>(row), expert_count);
    const std::span<std::int32_t> chosen(experts.row<std::int32_t>(row), top_k);
    find_largest(scores, chosen);

    auto* exponentials = reinterpret_cast<float*>(worker.scratch);
    float total = kernels.exponentials(scores.data(), scores[chosen.front()], 1, expert_count, exponentials);
    if (renormalize) {
      total = 0;
      for (const std::int32_t expert : chosen) total += exponentials[expert];
    }
    for (int place = 0; place < top_k; ++place)
      weights.row<float>(row)[place] = exponentials[chosen[place]] / total;
  };
}

RowKernel bind_row(Binder& binder, const op::Combine& op) {
  return
      [&kernels = binder.kernels, top_k = binder.plan[op.weights].width, width = binder.plan[op.output].width,
       type = binder.float_type(op.rows), rows = binder.view(op.rows), pair_rows = binder.view(op.pair_rows),
       weights = binder.view(op.weights), output = binder.view(op.output)](int row, const Worker&) {
        for (int place = 0; place < top_k; ++place) {
          kernels.accumulate(rows.row(pair_rows.row<std::int32_t>(row)[place]), type,
                             weights.row<float>(row)[place], place == 0, width, output.row<float>(row));
        }
      };
}

}  // namespace moesaic::cpu
