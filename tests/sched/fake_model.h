#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "sched/fake_caches.h"
#include "sched/scheduler.h"

namespace moesaic::test {

// The vocabulary fills more than one word of a mask, and not a whole number of words.
inline constexpr int kVocabulary = 37;

// This constraint allows what a rule says of the reply so far.
struct FakeConstraint final : TokenConstraint {
  using Rule = std::function<bool(std::span<const TokenId> reply, TokenId next)>;

  explicit FakeConstraint(Rule allows) : rule(std::move(allows)) {}
  bool fill_mask(std::span<std::uint32_t> mask) override;
  std::span<const std::uint32_t> discouraged() const override { return discouraged_mask; }
  bool accept(TokenId token) override;
  void take_back(int count) override { reply.resize(reply.size() - count); }

  Rule rule;
  std::vector<std::uint32_t> discouraged_mask;  // This goes with each mask that bans a token.
  std::vector<TokenId> reply;
};

// This forcer forces what a rule says of the reply so far.
struct FakeForcer final : TokenForcer {
  using Rule = std::function<std::optional<TokenId>(std::span<const TokenId> reply)>;

  explicit FakeForcer(Rule forces) : rule(std::move(forces)) {}
  void accept(TokenId token) override { reply.push_back(token); }
  std::optional<TokenId> forced() const override { return rule(reply); }

  Rule rule;
  std::vector<TokenId> reply;
};

struct Reply {
  std::vector<TokenId> tokens;
  std::vector<std::pair<TokenId, int>> prompt_scores;
  std::optional<FinishReason> finish;

  bool operator==(const Reply&) const = default;
};

// Returns what the request must get from the fake model, worked out from scratch for each token, with no
// scheduler.
Reply solo(const Request& request);

// The request's prompt counts up from `first`.
Request request_of(int prompt_length, int max_tokens, TokenId first = 0);

// A simulation drives a scheduler with the fake model, whose logits are a hash of the whole context. It reads
// each context from the caches, as a kernel would, and checks each batch against the limits.
class Simulation {
 public:
  // With `draft_layer`, the drafter keeps each position's next token in the KV blocks, and checks them.
  explicit Simulation(SchedulerLimits limits, bool draft_layer = false);

  Scheduler& scheduler() { return scheduler_; }

  std::map<RequestId, Reply> replies;
  std::map<RequestId, int> cached_tokens;
  std::function<std::vector<TokenId>(const DraftJob&)> guess;  // may give more than are wanted
  bool drafter_is_paused;  // It then guesses nothing, and lets steps run ahead.
  int small_steps = 0;
  int steps_ahead = 0;
  int rows = 0;
  int placeholders = 0;
  // Within the scheduler, so many allocations succeed, and then so many fail.
  int allocations_until_failure = 0;
  int allocation_failures = 0;
  // Says whether a request's masks are built now. It is asked before each batch, and before each is sampled.
  // If it is unset, all masks are built.
  std::function<bool(MaskJob::Owner)> builds_masks;
  int late_masks = 0;             // how often that function returned false
  std::optional<TokenId> poison;  // Logits are not finite after this token.

  // With `small`, it takes a small batch if there is one. The batch is empty if all wait for their masks. If
  // the step has run ahead, the batch is the next step's.
  const Batch& step(bool small = false);
  // Later steps check that no request with a seed of at least `next_seed` reads anything from before.
  void reset_prefix_cache(std::uint64_t next_seed);
  // Returns the number of steps.
  int run_to_end();
  // Runs the request alone, checks its reply, and returns its cached tokens.
  int serve(const Request& request);

 private:
  bool launch(bool small);
  void run_lm_head(const Batch& batch);
  bool run_ahead(bool small);
  void draft(std::span<const DraftJob> jobs);
  // Turns those failures on, or off again.
  void swap_allocation_failures();
  void build_masks();
  void run_draft_layer(std::span<const DraftJob> jobs);
  void check_limits(const Batch& batch, bool has_all_running) const;
  void record(const RequestUpdate& update);

  SchedulerLimits limits_;
  FakeCaches caches_;
  std::vector<TokenId> draft_slots_;
  std::vector<std::shared_ptr<MaskJob>> mask_jobs_;
  Scheduler scheduler_;
  Batch launched_;                              // with its placeholders filled in
  std::vector<std::vector<TokenId>> contexts_;  // of its outputs
  std::vector<SampledToken> results_;
  RequestId served_ = 1000;
  std::uint64_t first_fresh_seed_ = 0;
};

}  // namespace moesaic::test
