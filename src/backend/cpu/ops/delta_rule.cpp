#include <cmath>
#include <span>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/flush_to_zero.h"
#include "program/caches.h"

namespace moesaic::cpu {
namespace {

static_assert(kNarrowStrip == kStatePadding);

// The keys and queries of this many tokens fit in the first-level cache beside a strip.
constexpr int kChunkTokens = 16;
constexpr int kDeltaTasksPerThread = 2;
constexpr float kL2NormEpsilon = 1e-6F;

// One token has these inputs for one key head and the value heads that read it.
struct DeltaInputs {
  const float* query;  // null for a replayed token
  const float* key;
  const float* values;
  const float* a;
  const float* b;
};

// Divides the delta rule among the threads. A task is one update's work on the strips that read one key
// head, or on some of them if there are many threads. It takes the tokens in chunks: it prepares a chunk's
// keys, queries and gates once, and then takes each strip through the whole chunk.
//
// A slot has the strips of all heads, and then the two logs. For each token and key head, a log has the key,
// the values, `a` and `b`, as the op got them.
class BoundDeltaRule final : public BoundOp {
 public:
  BoundDeltaRule(Binder& binder, const op::DeltaRule& op)
      : op_(op),
        spec_(op.spec),
        kernels_(binder.kernels),
        group_(spec_.group_size()),
        key_dim_(round_up(spec_.key_dim, kStatePadding)),
        value_dim_(round_up(spec_.value_dim, kStatePadding)),
        strip_columns_(delta_strip_columns(kernels_.lanes)),
        head_strips_(static_cast<int>(ceil_div(value_dim_, strip_columns_))),
        decays_(group_ * spec_.decay_width()),
        token_stride_((spec_.is_kda() ? 4 : 2) * key_dim_ + group_ * value_dim_ +
                      round_up<std::size_t>(2 * group_, kStatePadding)),
        update_rows_(binder.plan[op.updates].rows),
        qkv_(binder.view(op.qkv)),
        a_(binder.view(op.a)),
        b_(binder.view(op.b)),
        updates_(binder.view(op.updates)),
        slots_(binder.view(op.state)),
        output_(binder.view(op.output)),
        query_weights_(spec_.key_dim, 1 / static_cast<float>(spec_.key_dim)),
        key_weights_(spec_.key_dim, 1 / std::sqrt(static_cast<float>(spec_.key_dim))) {
    binder.need_thread_scratch((key_dim_ * strip_columns_ + (kChunkTokens + op.log_tokens) * token_stride_) *
                               sizeof(float));
  }

  void run(const Worker& worker) override;
  int count_tasks(const RowCounts& counts, int threads) const override;

 private:
  class Task;

  // Calls `visit` with each update, the number of parts of each of its key heads, and the strips in a part.
  template <typename Visit>
  void for_each_update(const RowCounts& counts, int threads, Visit visit) const;
  int key_head_strips() const { return static_cast<int>(group_) * head_strips_; }

  const op::DeltaRule& op_;
  const op::DeltaRuleSpec spec_;
  const KernelSet& kernels_;
  const std::size_t group_;
  const std::size_t key_dim_, value_dim_;  // padded
  const std::size_t strip_columns_;
  const int head_strips_;
  const std::size_t decays_;        // the numbers of `a` for one key head
  const std::size_t token_stride_;  // the floats of a prepared token
  const Rows update_rows_;
  const BufferView qkv_, a_, b_, updates_, slots_, output_;
  // With these weights, an RMS norm divides by the L2 norm, and a query also by the root of its width.
  const std::vector<float> query_weights_, key_weights_;
};

class BoundDeltaRule::Task {
 public:
  // The strips are numbered through the key head's value heads.
  Task(const BoundDeltaRule& bound, const StateUpdate& update, std::size_t key_head, int first_strip,
       int end_strip, std::byte* scratch)
      : bound_(bound),
        spec_(bound.spec_),
        update_(update),
        stores_(update.stores.data(), update.store_count),
        committed_(stores_.back().after),
        tokens_(update.replayed + update.rows),
        key_head_(key_head),
        first_head_(key_head * bound.group_),
        first_strip_(first_strip),
        end_strip_(end_strip),
        tentative_state_(reinterpret_cast<float*>(scratch)),
        chunk_(tentative_state_ + bound.key_dim_ * bound.strip_columns_) {}

  // The last chunk also takes all tentative rows, since their state lasts only as long as the turn of a
  // strip.
  void run() {
    do {
      begin_ = end_;
      end_ = committed_ - begin_ <= kChunkTokens ? tokens_ : begin_ + kChunkTokens;
      for (int token = begin_; token < end_; ++token) prepare(token);
      for (int strip = first_strip_; strip < end_strip_; ++strip) advance(strip);
      for (int token = std::max(begin_, update_.replayed); token < end_; ++token) write_output(token);
    } while (end_ < tokens_);
    if (first_strip_ > 0) return;
    for (int token = committed_; token < tokens_; ++token) log(token);
  }

 private:
  struct Prepared {
    float* query;
    float* key;
    float* values;  // [head of the group][column]
    float* gates;   // [head of the group][2]
    float* decays;  // as in DeltaStrip
  };

  Prepared prepared(int token) const {
    float* const query = chunk_ + (token - begin_) * bound_.token_stride_;
    float* const values = query + 2 * bound_.key_dim_;
    return {query, query + bound_.key_dim_, values, values + bound_.group_ * bound_.value_dim_,
            spec_.is_kda() ? query + bound_.token_stride_ - 2 * bound_.key_dim_ : nullptr};
  }

  float* log_entry(StateSlotId slot, int log, int token) const {
    const std::size_t index = (log * bound_.op_.log_tokens + token) * spec_.key_heads + key_head_;
    return bound_.slots_.row<float>(slot) + spec_.value_heads * bound_.key_dim_ * bound_.value_dim_ +
           index * (spec_.key_dim + bound_.group_ * (spec_.value_dim + 1) + bound_.decays_);
  }

  DeltaInputs inputs(int token) const {
    if (token < update_.replayed) {
      const float* const key = log_entry(update_.source, update_.log, token);
      const float* const a = key + spec_.key_dim + bound_.group_ * spec_.value_dim;
      return {nullptr, key, key + spec_.key_dim, a, a + bound_.decays_};
    }
    const int row = update_.first_row + token - update_.replayed;
    const float* const qkv = bound_.qkv_.row<float>(row);
    const std::size_t keys = std::size_t{1} * spec_.key_heads * spec_.key_dim;
    return {qkv + key_head_ * spec_.key_dim, qkv + keys + key_head_ * spec_.key_dim,
            qkv + 2 * keys + first_head_ * spec_.value_dim,
            bound_.a_.row<float>(row) + key_head_ * bound_.decays_, bound_.b_.row<float>(row) + first_head_};
  }

  void log(int token) const {
    const DeltaInputs from = inputs(token);
    float* to = log_entry(stores_.back().slot, 1 - update_.log, token - committed_);
    to = std::copy_n(from.key, spec_.key_dim, to);
    to = std::copy_n(from.values, bound_.group_ * spec_.value_dim, to);
    std::copy_n(from.b, bound_.group_, std::copy_n(from.a, bound_.decays_, to));
  }

  // Calls `body(head of the group, first column, end column)` for the task's columns, with their padding.
  template <typename Body>
  void for_each_head(Body body) const {
    const int strips = bound_.head_strips_;
    for (int head = first_strip_ / strips; head * strips < end_strip_; ++head) {
      body(static_cast<std::size_t>(head), std::max(first_strip_ - head * strips, 0) * bound_.strip_columns_,
           std::min((end_strip_ - head * strips) * bound_.strip_columns_, bound_.value_dim_));
    }
  }

  void normalize(const float* from, const std::vector<float>& weights, float* to) const {
    const int dim = from == nullptr ? 0 : spec_.key_dim;
    if (dim > 0)
      bound_.kernels_.rms_norm(from, weights.data(), kL2NormEpsilon / static_cast<float>(dim), dim, to);
    std::fill(to + dim, to + bound_.key_dim_, 0.0F);
  }

  void prepare(int token) const {
    const DeltaInputs from = inputs(token);
    const Prepared to = prepared(token);
    normalize(from.query, bound_.query_weights_, to.query);
    normalize(from.key, bound_.key_weights_, to.key);
    for_each_head([&](std::size_t head, std::size_t first, std::size_t end) {
      const float* const values = from.values + head * spec_.value_dim;
      float* const padded = to.values + head * bound_.value_dim_;
      std::fill(
          std::copy(values + first, values + std::min<std::size_t>(end, spec_.value_dim), padded + first),
          padded + end, 0.0F);
      to.gates[2 * head + 1] = 1 / (1 + std::exp(-from.b[head]));
      if (spec_.is_kda()) return prepare_channel_decays(from.a, to);
      const float a = from.a[head] + bound_.op_.dt_biases[first_head_ + head];
      const float softplus = std::max(a, 0.0F) + std::log1p(std::exp(-std::abs(a)));
      to.gates[2 * head] = std::exp(-bound_.op_.decay_rates[first_head_ + head] * softplus);
    });
  }

  void prepare_channel_decays(const float* a, const Prepared& to) const {
    const KernelSet& kernels = bound_.kernels_;
    const int dim = spec_.key_dim;
    float* const decays = to.decays;
    kernels.binary(BinaryKind::Add, a, &bound_.op_.dt_biases[key_head_ * dim], 0, dim, decays);
    kernels.unary(UnaryKind::Scale, decays, bound_.op_.decay_rates[key_head_], dim, decays);
    kernels.unary(UnaryKind::Sigmoid, decays, 0, dim, decays);
    kernels.exponentials(decays, 0, spec_.gate_lower_bound, dim, decays);
    std::fill(decays + dim, decays + bound_.key_dim_, 0.0F);
    kernels.binary(BinaryKind::Multiply, decays, to.key, 0, static_cast<int>(bound_.key_dim_),
                   decays + bound_.key_dim_);
  }

  void write_output(int token) const {
    float* const row = bound_.output_.row<float>(update_.first_row + token - update_.replayed);
    for_each_head([&](std::size_t head, std::size_t first, std::size_t end) {
      const float* const outputs = prepared(token).values + head * bound_.value_dim_;
      std::copy(outputs + first, outputs + std::min<std::size_t>(end, spec_.value_dim),
                row + (first_head_ + head) * spec_.value_dim + first);
    });
  }

  // Takes a strip through the chunk. On its way from one store to the next, the state lies in the slot of the
  // next, so a store costs no copy.
  void advance(int strip) const {
    const std::size_t head = strip / bound_.head_strips_;
    const std::size_t column = strip % bound_.head_strips_ * bound_.strip_columns_;
    const std::size_t columns = std::min(bound_.strip_columns_, bound_.value_dim_ - column);
    const std::size_t size = columns * bound_.key_dim_;
    const auto in_slot = [&](StateSlotId slot) {
      return bound_.slots_.row<float>(slot) +
             ((first_head_ + head) * bound_.value_dim_ + column) * bound_.key_dim_;
    };
    const auto walk = [&](const float* from, float* to, int first, int end) {
      if (from == nullptr) from = std::fill_n(to, size, 0.0F) - size;
      if (first == end && from != to) std::copy_n(from, size, to);
      if (first == end) return;
      const Prepared token = prepared(first);
      bound_.kernels_.delta_rule({.from = from,
                                  .to = to,
                                  .ahead = from + size,
                                  .key_dim = static_cast<int>(bound_.key_dim_),
                                  .columns = static_cast<int>(columns),
                                  .tokens = end - first,
                                  .query = token.query,
                                  .key = token.key,
                                  .gates = token.gates + 2 * head,
                                  .decays = token.decays,
                                  .values = token.values + head * bound_.value_dim_ + column,
                                  .token_stride = bound_.token_stride_});
    };

    const float* state = begin_ == 0 && update_.source != kNoStateSlot ? in_slot(update_.source) : nullptr;
    int token = begin_;
    for (const auto& [after, slot] : stores_) {
      if (after < begin_) continue;
      if (begin_ > 0 && state == nullptr) state = in_slot(slot);
      walk(state, in_slot(slot), token, std::min(after, end_));
      if (after >= end_ && end_ < tokens_) return;
      state = in_slot(slot);
      token = after;
    }
    if (token < end_) walk(state, tentative_state_, token, end_);
  }

  const BoundDeltaRule& bound_;
  const op::DeltaRuleSpec spec_;
  const StateUpdate& update_;
  const std::span<const StateUpdate::Store> stores_;
  const int committed_;  // the tokens that are not tentative
  const int tokens_;
  const std::size_t key_head_, first_head_;
  const int first_strip_, end_strip_;
  float* const tentative_state_;  // one strip
  float* const chunk_;
  int begin_ = 0, end_ = 0;  // the chunk's tokens
};

// An update's key heads are cut into as many parts as its share of the tokens is worth in tasks. The last
// updates come first, because a batch has its long prompts there.
template <typename Visit>
void BoundDeltaRule::for_each_update(const RowCounts& counts, int threads, Visit visit) const {
  const int updates = update_rows_.count(counts);
  const auto tokens_of = [&](int index) {
    const StateUpdate& update = *updates_.row<StateUpdate>(index);
    return std::int64_t{update.replayed} + update.rows;
  };
  std::int64_t tokens = 0;
  for (int index = 0; index < updates; ++index) tokens += tokens_of(index);
  for (int index = updates - 1; index >= 0; --index) {
    const int wanted_parts = static_cast<int>(
        ceil_div(tokens_of(index) * kDeltaTasksPerThread * threads, tokens * spec_.key_heads));
    const int part_strips = ceil_div(key_head_strips(), wanted_parts);
    visit(*updates_.row<StateUpdate>(index), ceil_div(key_head_strips(), part_strips), part_strips);
  }
}

int BoundDeltaRule::count_tasks(const RowCounts& counts, int threads) const {
  int tasks = 0;
  for_each_update(counts, threads,
                  [&](const StateUpdate&, int parts, int) { tasks += spec_.key_heads * parts; });
  return tasks;
}

void BoundDeltaRule::run(const Worker& worker) {
  // What a state has learnt decays towards zero, through the subnormal numbers.
  const FlushToZero flush;
  int task = claim();
  int first_task = 0;
  for_each_update(worker.counts, worker.threads, [&](const StateUpdate& update, int parts, int part_strips) {
    for (; task < first_task + spec_.key_heads * parts; task = claim()) {
      const int first_strip = (task - first_task) % parts * part_strips;
      Task(*this, update, (task - first_task) / parts, first_strip,
           std::min(key_head_strips(), first_strip + part_strips), worker.scratch)
          .run();
    }
    first_task += spec_.key_heads * parts;
  });
}

}  // namespace

std::unique_ptr<BoundOp> bind_op(Binder& binder, const op::DeltaRule& op) {
  return std::make_unique<BoundDeltaRule>(binder, op);
}

}  // namespace moesaic::cpu
