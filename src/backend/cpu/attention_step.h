#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "backend/cpu/step.h"

namespace moesaic::cpu {

// Shares attention of either kind out among the threads. A unit of work is a run of one sequence's tokens,
// and some heads that read the same keys. A unit that would keep the other threads waiting is cut into ranges
// of key blocks. A later range holds each block's summary until the ranges before it are folded, so the
// blocks still fold from left to right.
class AttentionStep : public Step {
 public:
  void run(const Worker& worker) final;

 protected:
  static constexpr int kMostQueries = 128;  // of a unit

  // Its queries are numbered by token and then by head.
  struct Unit {
    int first_row, rows;
    int first_head, heads;
  };

  struct Shape {
    int heads;
    int value_dim;
    int run_tokens;             // at most
    std::size_t query_bytes;    // what gather_queries() needs
    std::size_t scratch_bytes;  // what the kernel needs
  };

  template <typename Description>
  AttentionStep(Binder& binder, const Description& op, const Shape& shape)
      : kernels_(binder.kernels),
        pool_(binder.pool),
        shape_(shape),
        scale_(op.scale),
        rows_(binder.plan[op.output].rows),
        cache_type_(binder.float_type(op.cache)),
        positions_(binder.view(op.positions)),
        sequences_(binder.view(op.sequences)),
        page_table_(binder.view(op.page_table)),
        cache_(binder.view(op.cache)),
        output_(binder.view(op.output)) {
    reserve(binder);
  }

  // The heads that a unit should have, given how many units each run would best be cut into.
  virtual int unit_heads(int wanted_units) const = 0;
  virtual void gather_queries(const Unit& unit, std::byte* queries) const = 0;
  virtual void attend(const Unit& unit, const std::byte* queries, const KeyBlock& keys) const = 0;

  const KernelSet& kernels_;

 private:
  // What the ranges of a unit pass on; as it was at first, once they are done.
  struct alignas(kCacheLine) Relay {
    std::atomic<int> folded_keys{0};
    std::byte* totals = nullptr;
  };

  struct Run {
    int first_row, rows;
    int blocks;  // of keys

    std::int64_t work() const { return std::int64_t{rows} * blocks; }
  };

  class Task;

  void reserve(Binder& binder);
  int key_count(int row) const { return *positions_.row<std::int32_t>(row) + 1; }
  int sequence(int row) const { return *sequences_.row<std::int32_t>(row); }
  Run run_before(int end_row) const;

  ScratchPool& pool_;
  const Shape shape_;
  const float scale_;
  const Rows rows_;
  const FloatType cache_type_;
  const BufferView positions_, sequences_, page_table_, cache_, output_;
  std::vector<Relay> relays_;  // one for each unit that is cut
};

}  // namespace moesaic::cpu
