#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/top_k.h"
#include "program/parallel_layout.h"

namespace moesaic::cpu {
namespace {

// One thread does a counting sort. It takes a few nanoseconds for each (token, expert) pair, whose matmuls
// cost millions of multiply-adds.
class BoundGroupByExpert final : public BoundOp {
 public:
  BoundGroupByExpert(Binder& binder, const op::GroupByExpert& op)
      : rows_(binder.plan[op.experts].rows),
        top_k_(binder.plan[op.experts].width),
        expert_count_(binder.plan[op.offsets].width - 1),
        experts_(binder.view(op.experts)),
        source_rows_(binder.view(op.source_rows)),
        pair_rows_(binder.view(op.pair_rows)),
        offsets_(binder.view(op.offsets).row<std::int32_t>(0)),
        load_(binder.view(op.load).row<std::int64_t>(0)) {}

  int count_tasks(const RowCounts& /*counts*/, int /*threads*/) const override { return 1; }

  void run(const Worker& worker) override {
    if (worker.first_task != 0) return;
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

class Router {
 public:
  Router(Binder& binder, const op::Route& op)
      : kernels_(binder.kernels),
        rule_(op.rule),
        expert_count_(binder.plan[op.logits].width),
        top_k_(binder.plan[op.experts].width),
        logits_(binder.view(op.logits)),
        experts_(binder.view(op.experts)),
        weights_(binder.view(op.weights)) {
    if (op.choices) choices_ = binder.view(*op.choices);
    binder.need_thread_scratch((2 * expert_count_ + rule_.groups) * sizeof(float) +
                               rule_.groups_kept * sizeof(std::int32_t));
  }

  void operator()(int row, const Worker& worker) const {
    const std::span<const float> logits(logits_.row<float>(row), expert_count_);
    const std::span<std::int32_t> chosen(experts_.row<std::int32_t>(row), top_k_);
    auto* scores = reinterpret_cast<float*>(worker.scratch);
    if (choices_) {
      std::ranges::transform(std::span(choices_->row<float>(row), top_k_), chosen.begin(),
                             [](float id) { return static_cast<std::int32_t>(id); });
    } else if (rule_.bias.empty()) {
      find_largest(logits, chosen);
    }

    float divisor = 1;
    if (rule_.scoring == op::RoutingRule::Scoring::Softmax) {
      std::ranges::transform(logits, scores, rank_key);
      divisor = kernels_.exponentials(scores, scores[chosen.front()], 1, expert_count_, scores);
    } else {
      // These scores are taken in double precision, since a last bit can decide between two experts once
      // their biases are added.
      const bool sigmoid = rule_.scoring == op::RoutingRule::Scoring::Sigmoid;
      std::ranges::transform(logits, scores, [sigmoid](double logit) {
        return static_cast<float>(sigmoid ? 1 / (1 + std::exp(-logit)) : std::sqrt(softplus(logit)));
      });
    }
    if (!choices_ && !rule_.bias.empty()) choose_with_bias(scores, scores + expert_count_, chosen);

    if (rule_.renormalize) {
      divisor = 1e-20F;
      for (const std::int32_t expert : chosen) divisor += scores[expert];
    }
    std::ranges::transform(chosen, weights_.row<float>(row),
                           [&](std::int32_t expert) { return scores[expert] / divisor * rule_.scale; });
  }

 private:
  void choose_with_bias(const float* scores, float* keys, std::span<std::int32_t> chosen) const {
    kernels_.binary(BinaryKind::Add, scores, rule_.bias.data(), 0, expert_count_, keys);
    if (rule_.groups == 1) return find_largest({keys, keys + expert_count_}, chosen);

    const int size = expert_count_ / rule_.groups;
    const auto group = [&](std::size_t index) { return std::span<float>(keys + index * size, size); };
    const std::span<float> group_keys(keys + expert_count_, rule_.groups);
    for (std::size_t index = 0; index < group_keys.size(); ++index) {
      std::array<std::int32_t, 2> best{};
      find_largest(group(index), best);
      group_keys[index] = group(index)[best[0]] + group(index)[best[1]];
    }
    const std::span<std::int32_t> kept(reinterpret_cast<std::int32_t*>(group_keys.data() + group_keys.size()),
                                       rule_.groups_kept);
    find_largest(group_keys, kept);

    // The kept groups move to the front. Masking the others would not do: a kept key may be minus infinity
    // too.
    std::ranges::sort(kept);
    for (std::size_t place = 0; place < kept.size(); ++place)
      std::memmove(group(place).data(), group(kept[place]).data(), size * sizeof(float));
    find_largest({keys, kept.size() * size}, chosen);
    for (std::int32_t& expert : chosen) expert = kept[expert / size] * size + expert % size;
  }

  const KernelSet& kernels_;
  const op::RoutingRule& rule_;
  int expert_count_;
  int top_k_;
  BufferView logits_, experts_, weights_;
  std::optional<BufferView> choices_;
};

// This class computes MoeSum for some columns of a token.
class ExpertSum {
 public:
  ExpertSum(Binder& binder, const op::MoeSum& op)
      : kernels_(binder.kernels),
        top_k_(binder.plan[op.weights].width),
        type_(binder.float_type(op.rows)),
        rows_(binder.view(op.rows)),
        pair_rows_(binder.view(op.pair_rows)),
        weights_(binder.view(op.weights)) {}

  void operator()(int row, IndexRange columns, float* output) const {
    for (int first = 0; first < top_k_; first += kTermsAtOnce) {
      const int count = std::min(kTermsAtOnce, top_k_ - first);
      std::array<const std::byte*, kTermsAtOnce> terms;
      for (int index = 0; index < count; ++index) terms[index] = term(row, first + index, columns).data();
      kernels_.accumulate(terms.data(), type_, weights_.row<float>(row) + first, count, first == 0,
                          columns.count, output + columns.first);
    }
  }

  void prefetch(int row, IndexRange columns, Prefetcher& prefetcher) const {
    prefetcher.fetch(code_of(kernels_.accumulate));
    for (int place = 0; place < top_k_; ++place) prefetcher.fetch(term(row, place, columns));
  }

 private:
  static constexpr int kTermsAtOnce = 10;

  std::span<const std::byte> term(int row, int place, IndexRange columns) const {
    return {rows_.row(pair_rows_.row<std::int32_t>(row)[place]) + columns.first * size_of(type_),
            columns.count * size_of(type_)};
  }

  const KernelSet& kernels_;
  int top_k_;
  FloatType type_;
  BufferView rows_, pair_rows_, weights_;
};

// The experts' results are spread over the caches of all cores, and one core would take longer to collect
// them than all the other row ops of a layer take.
class BoundLoneMoeSum final : public BoundOp {
 public:
  BoundLoneMoeSum(Binder& binder, const op::MoeSum& op)
      : sum_(binder, op),
        rows_(binder.plan[op.output].rows),
        width_(binder.plan[op.output].width),
        output_(binder.view(op.output).row<float>(0)) {}

  int count_tasks(const RowCounts& counts, int threads) const override {
    return rows_.count(counts) == 1 ? std::min(threads, ceil_div(width_, kMinTaskColumns)) : 0;
  }

  void prefetch(const Worker& worker, Prefetcher& prefetcher) const override {
    const int tasks = count_tasks(worker.counts, worker.threads);
    if (worker.first_task < tasks) sum_.prefetch(0, columns(worker.first_task, tasks), prefetcher);
  }

  void run(const Worker& worker) override {
    const int tasks = count_tasks(worker.counts, worker.threads);
    for_each_task(worker, tasks, [&](int task) { sum_(0, columns(task, tasks), output_); });
  }

 private:
  static constexpr int kMinTaskColumns = 256;

  IndexRange columns(int task, int tasks) const { return split_evenly(width_, tasks, task, kMinTaskColumns); }

  const ExpertSum sum_;
  const Rows rows_;
  const int width_;
  float* const output_;
};

}  // namespace

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::MoeSum& op) {
  return std::make_unique<BoundLoneMoeSum>(binder, op);
}

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::GroupByExpert& op) {
  return std::make_unique<BoundGroupByExpert>(binder, op);
}

RowKernel bind_row(Binder& binder, const op::Route& op) { return Router(binder, op); }

RowKernel bind_row(Binder& binder, const op::MoeSum& op) {
  return
      [sum = ExpertSum(binder, op), rows = binder.plan[op.output].rows, width = binder.plan[op.output].width,
       output = binder.row_view(op.output)](int row, const Worker& worker) {
        if (rows.count(worker.counts) > 1) sum(row, {0, width}, output.row<float>(row, worker));
      };
}

}  // namespace moesaic::cpu
