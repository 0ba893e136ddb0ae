#include "engine/step/step_pacer.h"

#include <algorithm>

namespace moesaic {
namespace {

// After a step that is long enough to be felt, small requests may have steps of their own for
// 1/kSmallStepsDivisor of its time. That bounds what they cost the others.
constexpr std::chrono::milliseconds kLongStep{10};
constexpr int kSmallStepsDivisor = 8;

// A device cannot wake the engine's thread, so that thread asks this often whether the backbone has finished.
constexpr std::chrono::microseconds kDevicePollInterval{200};
// After the backbone, a step waits for masks that are due soon for 1/kMaskWaitDivisor of the last step's
// time, within these bounds. That bounds what the masks cost the other sequences.
constexpr int kMaskWaitDivisor = 4;
constexpr std::chrono::nanoseconds kMinMaskWait = std::chrono::milliseconds(1);
constexpr std::chrono::nanoseconds kMaxMaskWait = std::chrono::milliseconds(10);
// A step waits for this long if it holds up nobody, which saves computing its rows again.
constexpr std::chrono::milliseconds kLoneMaskWait{100};

}  // namespace

const Batch& StepPacer::next_batch() {
  const Batch* const small = small_step_budget_.count() > 0 ? scheduler_.next_small_batch() : nullptr;
  batch_is_small_ = small != nullptr;
  return batch_is_small_ ? *small : scheduler_.next_batch();
}

const Batch& StepPacer::begin_step() {
  step_start_ = std::chrono::steady_clock::now();
  const Batch& batch = scheduler_.has_open_step() ? scheduler_.batch() : next_batch();
  step_is_small_ = batch_is_small_;
  return batch;
}

void StepPacer::await_masks(Inbox& inbox, const ModelExecutor& model) const {
  while (scheduler_.lacks_masks() && model.in_flight())
    inbox.wait_for(kDevicePollInterval, [&](bool /*has_news*/) { return !scheduler_.lacks_masks(); });
  inbox.wait_for(kLoneMaskWait, [&](bool has_news) {
    return has_news || !scheduler_.only_lacks_masks() || model.has_waiting_peers();
  });
  inbox.wait_for(std::clamp(last_step_time_ / kMaskWaitDivisor, kMinMaskWait, kMaxMaskWait),
                 [&](bool /*has_news*/) { return !scheduler_.expects_masks(); });
}

void StepPacer::end_step() {
  last_step_time_ = std::chrono::steady_clock::now() - step_start_;
  if (step_is_small_) {
    small_step_budget_ -= last_step_time_;
  } else {
    small_step_budget_ = std::min(small_step_budget_, {});  // A debt is kept, and a surplus is not.
    if (last_step_time_ >= kLongStep) small_step_budget_ += last_step_time_ / kSmallStepsDivisor;
  }
}

}  // namespace moesaic
