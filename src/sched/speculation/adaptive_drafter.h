#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "sched/drafter.h"
#include "sched/scheduler_limits.h"
#include "sched/speculation/acceptance_model.h"
#include "sched/speculation/step_cost_model.h"

namespace moesaic {

// An AdaptiveDrafter chooses, for each step, the drafts that promise the most tokens per second, which may be
// none. They come from look-ups in the sequence itself, and from a draft layer if there is one. A look-up
// costs next to nothing, so it is checked against the reply even where it was not worth verifying.
//
// With async scheduling, drafts must also make up for the overlap that they prevent. The drafter pauses once
// it has chosen none for some steps, and resumes as soon as it would have chosen any.
class AdaptiveDrafter final : public Drafter {
 public:
  using Clock = std::function<double()>;  // in seconds

  // `layer` is null without a draft layer. It gets every job, since it must keep its cache complete.
  AdaptiveDrafter(const SchedulerLimits& limits, std::unique_ptr<Drafter> layer, Clock clock);

  void note_step(const TimedStep& step) override;
  void draft(std::span<const DraftJob> jobs) override;

  bool is_paused() const override;
  void keep_up(std::span<const DraftJob> jobs) override;
  void observe(std::span<const DraftJob> jobs) override;

 private:
  // A Chain is a run of drafts from one source. Each has its chance of being right if those before it are.
  struct Chain {
    std::array<TokenId, kMaxDraftTokens> tokens{};
    std::array<float, kMaxDraftTokens> chances{};
    int length = 0;

    // Returns how many of the first `count` drafts will be accepted, on average.
    float expected(int count) const;
  };

  // A Candidate is a sequence that has room for drafts.
  struct Candidate {
    std::size_t job = 0;
    Chain lookup;
    Chain layer;  // Its tokens are known only once the layer has run.
    bool uses_layer = false;
    int chosen = 0;  // drafts
  };

  // An Offer is one draft, with the chance that it will be accepted.
  struct Offer {
    float chance;
    Candidate* candidate;
  };

  void find_candidates(std::span<const DraftJob> jobs);
  void note_choice();
  void learn(const DraftJob& job, std::size_t lookup_bytes);
  Chain look_up(const DraftJob& job) const;
  Chain expect_of_layer(const DraftJob& job) const;
  void offer(Candidate& candidate, const Chain& chain, int count);
  double choose_offers(int layer_drafts);
  double plan(int layer_drafts);
  int best_layer_drafts();
  void run_layer(std::span<const DraftJob> jobs);
  static void merge_layer_drafts(Candidate& candidate, const DraftJob& job);

  const int max_step_tokens_;
  const double overlap_gain_;  // how many times as fast plain steps are if the drafter pauses
  const std::unique_ptr<Drafter> layer_;
  const Clock clock_;
  AcceptanceModel acceptance_;
  StepCostModel costs_;
  int peer_sequences_ = 0;
  bool step_was_timed_ = false;
  int plain_steps_ = 1;  // decode steps since the last that had drafts
  int steps_to_pause_ = 0;

  // These only keep their memory between steps.
  std::vector<Candidate> candidates_;
  std::vector<Offer> offers_;
  std::vector<DraftJob> layer_jobs_;
};

}  // namespace moesaic
