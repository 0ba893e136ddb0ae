#include <array>
#include <cstdint>

#include "backend/cpu/step.h"

namespace moesaic::cpu {
namespace {

// Query heads, over one or more tokens, that take a block of keys from the cache together.
constexpr int kBlockQueries = 96;

// Bytes that one KV head has in a page; AttentionBlock gives their layout.
std::size_t head_bytes(const op::HeadShape& shape) {
  return std::size_t{2} * kPageTokens * shape.padded_dim() * sizeof(std::uint16_t);
}

// A task is a run of one sequence's tokens, and the query heads that share one KV head.
class AttentionStep final : public Step {
 public:
  AttentionStep(Binder& binder, const op::Attention& op)
      : kernels_(binder.kernels),
        shape_(op.shape),
        scale_(op.scale),
        rows_(binder.plan[op.output].rows),
        cache_type_(binder.float_type(op.cache)),
        queries_(binder.view(op.queries)),
        positions_(binder.view(op.positions)),
        sequences_(binder.view(op.sequences)),
        page_table_(binder.view(op.page_table)),
        cache_(binder.view(op.cache)),
        output_(binder.view(op.output)),
        group_(shape_.query_heads / shape_.kv_heads) {
    binder.need_thread_scratch(attention_scratch_floats(kBlockQueries, shape_.padded_dim()) * sizeof(float));
  }

  void run(const Worker& worker) override {
    // Runs are taken from the last row back: late tokens see more keys, and long tasks should come first.
    const int run_tokens = std::max(1, kBlockQueries / group_);
    int begin = rows_.count(worker.counts);
    int end = begin;
    for (int task = claim(), run = -1;; task = claim()) {
      for (; run < task / shape_.kv_heads; ++run) {
        if (begin == 0) return;
        end = begin--;
        while (begin > 0 && end - begin < run_tokens && sequence(begin - 1) == sequence(begin)) --begin;
      }
      attend(begin, end, task % shape_.kv_heads, worker);
    }
  }

 private:
  int sequence(int row) const { return *sequences_.row<std::int32_t>(row); }

  void attend(int begin, int end, int kv_head, const Worker& worker) const {
    std::array<const float*, kBlockQueries> queries;
    std::array<float*, kBlockQueries> outputs;
    std::array<int, kBlockQueries> key_counts;
    const int total = (end - begin) * group_;
    for (int first = 0; first < total; first += kBlockQueries) {
      const int count = std::min(kBlockQueries, total - first);
      for (int i = 0; i < count; ++i) {
        const int row = begin + (first + i) / group_;
        const int column = (kv_head * group_ + (first + i) % group_) * shape_.head_dim;
        queries[i] = queries_.row<float>(row) + column;
        outputs[i] = output_.row<float>(row) + column;
        key_counts[i] = *positions_.row<std::int32_t>(row) + 1;
      }
      kernels_.attend({
          .queries = queries.data(),
          .outputs = outputs.data(),
          .key_counts = key_counts.data(),
          .query_count = count,
          .pages = page_table_.row<std::int32_t>(sequence(begin)),
          .cache = cache_.data + kv_head * head_bytes(shape_),
          .page_stride = cache_.stride,
          .cache_type = cache_type_,
          .head_dim = shape_.head_dim,
          .padded_dim = shape_.padded_dim(),
          .scale = scale_,
          .scratch = reinterpret_cast<float*>(worker.scratch),
      });
    }
  }

  const KernelSet& kernels_;
  const op::HeadShape shape_;
  const float scale_;
  const Rows rows_;
  const FloatType cache_type_;
  const BufferView queries_, positions_, sequences_, page_table_, cache_, output_;
  const int group_;  // query heads for each KV head
};

}  // namespace

std::unique_ptr<Step> bind_step(Binder& binder, const op::Attention& op) {
  return std::make_unique<AttentionStep>(binder, op);
}

RowKernel bind_row(Binder& binder, const op::StoreKv& op) {
  binder.need_thread_scratch(op.shape.head_dim * sizeof(std::uint16_t));
  return [&kernels = binder.kernels, shape = op.shape, type = binder.float_type(op.cache),
          keys = binder.view(op.keys), values = binder.view(op.values), slots = binder.view(op.slots),
          cache = binder.view(op.cache)](int row, const Worker& worker) {
    const int slot = *slots.row<std::int32_t>(row);
    const int place = slot % kPageTokens;
    const auto* key = reinterpret_cast<const std::uint16_t*>(worker.scratch);
    for (int head = 0; head < shape.kv_heads; ++head) {
      auto* stored =
          reinterpret_cast<std::uint16_t*>(cache.row(slot / kPageTokens) + head * head_bytes(shape));
      kernels.narrow(keys.row<float>(row) + head * shape.head_dim, shape.head_dim, type, worker.scratch);
      for (int d = 0; d < shape.head_dim; ++d) stored[d * kPageTokens + place] = key[d];
      kernels.narrow(values.row<float>(row) + head * shape.head_dim, shape.head_dim, type,
                     reinterpret_cast<std::byte*>(stored + (kPageTokens + place) * shape.padded_dim()));
    }
  };
}

}  // namespace moesaic::cpu
