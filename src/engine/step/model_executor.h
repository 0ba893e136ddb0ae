#pragma once

#include <functional>
#include <span>

#include "engine/expert_load.h"
#include "sched/batch.h"
#include "sched/drafter.h"

namespace moesaic {

// A ModelExecutor is what EngineCore needs of a model. ModelRunner is the real one, and tests have a fake.
//
// A step is launch(), launch_lm_head() and wait(). A device works from the first call to the end of the last,
// while the CPU back end finishes each part before its call returns. Any of them may throw, and the model is
// then of no further use.
//
// With async scheduling, the next step's launch_ahead() comes before wait(). That step ends there if none
// of its requests is left.
class ModelExecutor {
 public:
  virtual ~ModelExecutor() = default;

  // Starts the backbone. The masks and edits of the batch's outputs may still change. Its placeholders take
  // the tokens of the last launch_lm_head().
  virtual void launch(const Batch& batch) = 0;
  // Does the same before the last step's wait(). If the host must wait in every layer, a launch would hold up
  // that step's tokens, so it calls `finish_last_step` as soon as it has read the batch.
  virtual void launch_ahead(const Batch& batch, const std::function<void()>& finish_last_step) = 0;
  // Returns whether the device is still working on what was launched.
  virtual bool in_flight() const = 0;
  // Fills the sampler's inputs from the same batch, and queues the lm_head and the sampler behind the
  // backbone.
  virtual void launch_lm_head(const Batch& batch) = 0;
  // Waits for the last launch_lm_head(), and returns one result for each of its batch's outputs. They are
  // valid until the next.
  virtual std::span<SampledToken> wait() = 0;

  // Returns whether other replicas wait for this replica's experts. It must then take a step, or run a dummy
  // batch.
  virtual bool has_waiting_peers() const = 0;
  // Takes part in one pass of the other replicas, with no rows of its own.
  virtual void run_dummy_batch() = 0;
  // Returns the sum of the other replicas' batches that ran together with that of the last launch().
  virtual StepSize peer_batches() const = 0;

  // Counts only this replica's tokens. It waits for a step that is in flight, and counts its tokens too.
  virtual ExpertCounts expert_load() = 0;
};

}  // namespace moesaic
