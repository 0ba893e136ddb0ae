#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "sched/batch.h"
#include "sched/scheduler_limits.h"

namespace moesaic::test {

std::uint64_t mix(std::uint64_t hash, TokenId token);
std::uint64_t hash_of(std::span<const TokenId> context, std::uint64_t hash);
int slot_of(std::span<const KvBlockId> table, int position);

// These are the fake model's three kinds of layer, which use their caches as kernels would. A full layer
// keeps tokens. A windowed one keeps, and a recurrent one carries, a hash of all the tokens so far.
class FakeCaches {
 public:
  explicit FakeCaches(const SchedulerLimits& limits);

  // Stores the batch's rows, and checks that each finds its own context in the window and in the state.
  void run(const Batch& batch);
  // Returns the tokens up to this one, as the full layer has them.
  std::vector<TokenId> context_of(const Batch& batch, const Batch::Token& token) const;
  // From now on, only the sequences that run already may read what the full layer has stored so far.
  void note_reset() { ++resets_; }
  // Returns whether the token's context has nothing from before the last reset.
  bool is_fresh(const Batch& batch, const Batch::Token& token) const;

 private:
  struct State {
    std::uint64_t hash = 1;
    std::array<std::vector<TokenId>, 2> logs;
  };

  void run_window(const Batch& batch, std::span<const std::uint64_t> hashes);
  void run_update(const Batch& batch, const StateUpdate& update, std::span<const std::uint64_t> hashes);

  SchedulerLimits limits_;
  std::vector<TokenId> slots_;
  int resets_ = 0;
  std::vector<int> resets_before_store_;  // for each of `slots_`
  std::vector<std::uint64_t> window_slots_;
  std::vector<State> states_;
};

}  // namespace moesaic::test
