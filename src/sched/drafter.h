#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sched/batch.h"

namespace moesaic {

struct DraftHistory;  // sched/speculation/draft_history.h

// A DraftJob describes one sequence as a step has left it. Its spans are valid until
// Scheduler::finish_step(), even if the request has finished.
struct DraftJob {
  std::span<const TokenId> tokens;  // the prompt and the reply, with the tokens just sampled
  BlockTables tables;               // with room for the drafts, if a draft layer shares them
  // The step computed and kept positions `first` up to `end`, in the batch's rows from `first_row` on.
  int first = 0;
  int end = 0;
  int first_row = 0;
  // This is set only for Drafter::keep_up(), if `tokens` lacks the token that this output is sampling.
  std::optional<int> pending_output;

  // The drafter makes at most `wanted` drafts. Unless `wanted` is 0, `end` is the position of the last token.
  int wanted = 0;
  SamplingParams sampling;
  std::uint64_t seed = 0;
  std::vector<TokenId>* drafts = nullptr;  // The drafter appends to this list, which starts empty.
  DraftHistory* history = nullptr;         // The sequence keeps this for the drafter, until it is pre-empted.
};

struct StepSize {
  int sequences = 0;
  int rows = 0;
  int outputs = 0;  // the rows from which a token was sampled
};

// A TimedStep describes a step up to the sending of its tokens.
struct TimedStep {
  StepSize own;
  StepSize peers;      // the sum over the other replicas that took the step together with this one
  double seconds = 0;  // 0 if the step overlapped another, so that it has no time of its own
};

// A Drafter proposes the tokens that follow each sequence, for speculative decoding. The next step verifies
// them, and keeps a draft only if it is the token that would have been sampled anyway.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Runs before draft() or observe(), for a drafter that weighs what drafts cost.
  virtual void note_step(const TimedStep& /*step*/) {}
  // Runs after every step, once its tokens have gone out. Each sequence that kept any of its rows has a job.
  virtual void draft(std::span<const DraftJob> jobs) = 0;

  // Drafts follow a step's tokens, so the next step is planned ahead of those only while this returns true.
  // The two methods below then take the place of draft().
  virtual bool is_paused() const { return false; }
  // Runs before the next step is launched, with the jobs of Scheduler::close_step(). It launches what a draft
  // layer needs of the backbone's states, and does not wait.
  virtual void keep_up(std::span<const DraftJob> /*jobs*/) {}
  // Runs when draft() would. It makes no drafts, but may end the pause.
  virtual void observe(std::span<const DraftJob> /*jobs*/) {}
};

}  // namespace moesaic
