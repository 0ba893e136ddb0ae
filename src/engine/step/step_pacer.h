#pragma once

#include <chrono>

#include "engine/step/inbox.h"
#include "engine/step/model_executor.h"
#include "sched/scheduler.h"

namespace moesaic {

// A StepPacer makes the two choices of a step that depend on the clock, so that the scheduler need not. Both
// bound how long one request may hold up the others: when small requests get a step of their own, and how
// long a step waits for grammar masks.
class StepPacer {
 public:
  explicit StepPacer(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Returns the scheduler's next batch, or a small one if that is due.
  const Batch& next_batch();
  // Starts the step's clock. Returns the batch that was planned ahead, or else next_batch().
  const Batch& begin_step();
  // Call this after the backbone's launch. It returns when the batch's masks are built, or are not worth
  // waiting for.
  void await_masks(Inbox& inbox, const ModelExecutor& model) const;
  // Returns the time since begin_step().
  double step_seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - step_start_).count();
  }
  void end_step();

 private:
  Scheduler& scheduler_;
  std::chrono::steady_clock::time_point step_start_;
  bool batch_is_small_ = false;  // The latest batch may be that of the next step.
  bool step_is_small_ = false;
  std::chrono::nanoseconds last_step_time_{0};
  std::chrono::nanoseconds small_step_budget_{0};
};

}  // namespace moesaic
