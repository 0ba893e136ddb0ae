#include "engine/step/engine_core.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <utility>

#include "core/machine.h"

namespace moesaic {
namespace {

// A std::string holds a text this short without allocating.
constexpr const char* kOutOfMemory = "out of memory";
constexpr std::chrono::milliseconds kReportRetryInterval{10};

// After a step that is long enough to be felt, small requests may have steps of their own for this part of
// its time. That bounds what they cost the others.
constexpr std::chrono::milliseconds kLongStep{10};
constexpr int kSmallStepsDivisor = 8;

// A step waits for masks that are due soon for this part of the last step's time, within these bounds. That
// is the most that they cost the other sequences.
constexpr int kMaskWaitDivisor = 4;
constexpr std::chrono::nanoseconds kShortestMaskWait = std::chrono::milliseconds(1);
constexpr std::chrono::nanoseconds kLongestMaskWait = std::chrono::milliseconds(10);
// It waits for this long if it holds up nobody, which saves computing its rows again.
constexpr std::chrono::milliseconds kLoneMaskWait{100};

}  // namespace

EngineCore::EngineCore(const SchedulerLimits& limits, Compute compute, Drafter* drafter, Hooks hooks)
    : mask_pool_(this_machine().cores, [this] { hear_of_masks(); }),
      compute_(std::move(compute)),
      hooks_(std::move(hooks)),
      scheduler_(limits, drafter, std::bind_front(&MaskPool::post, &mask_pool_)) {
  publish_load();
  publish_expert_load();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

RequestId EngineCore::submit(Request request, EngineClient::Listener listener) {
  const std::lock_guard lock(mutex_);
  inbox_.arrivals.emplace(++last_id_, OpenRequest{std::move(request), std::move(listener)});
  ++load_.waiting;
  wake();
  return last_id_;
}

void EngineCore::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  try {
    inbox_.cancellations.push_back(id);
  } catch (const std::bad_alloc&) {
    return;  // callers cancel while they clean up, and the request still ends at its own limit
  }
  wake();
}

EngineClient::Load EngineCore::load() const {
  const std::lock_guard lock(mutex_);
  return load_;
}

ExpertCounts EngineCore::expert_load() const {
  const std::lock_guard lock(mutex_);
  return expert_load_;
}

void EngineCore::wake_up() {
  const std::lock_guard lock(mutex_);
  wake();
}

// The caller holds the mutex.
void EngineCore::wake() {
  busy_ = true;
  wake_.notify_one();
}

void EngineCore::run(const std::stop_token& stop) {
  ProgressFlag::of_this_thread = &progress_;
  while (!stop.stop_requested()) {
    admit(take_inbox(stop));
    progress_.raise();
    try {
      can_step_ = healthy_ && !scheduler_.idle() && step();
      if (!can_step_ && is_expected()) hooks_.serve_others();
    } catch (const std::exception& fault) {
      if (stop.stop_requested()) break;
      failure_ = fault.what();
      healthy_ = false;
      if (hooks_.failed) hooks_.failed(failure_);
    }
    if (!healthy_) end_all(FinishReason::Error);
    report_dropped();
  }
  admit(take_inbox(stop));
  end_all(FinishReason::Abort);
  report_dropped();
  busy_ = false;
}

bool EngineCore::step() {
  const auto start = std::chrono::steady_clock::now();
  const Batch* const small = time_for_small_steps_.count() > 0 ? scheduler_.next_small_batch() : nullptr;
  const Batch& batch = small != nullptr ? *small : scheduler_.next_batch();
  progress_.raise();
  publish_load();
  if (batch.tokens.empty()) return false;
  const auto updates = scheduler_.commit(compute_(batch, [this] { await_masks(); }));
  publish_load();  // before the listeners, so that whoever hears of an end sees its KV blocks free
  if (scheduler_.idle() || std::chrono::steady_clock::now() - expert_load_read_ >= std::chrono::seconds(1))
    publish_expert_load();
  for (auto& [id, update] : updates) deliver(id, std::move(update));

  const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
  if (small != nullptr) {
    time_for_small_steps_ -= time;
  } else {
    time_for_small_steps_ = std::min(time_for_small_steps_, {});  // A debt is kept, and a surplus is not.
    if (time >= kLongStep) time_for_small_steps_ += time / kSmallStepsDivisor;
  }
  last_step_time_ = time;
  return true;
}

void EngineCore::await_masks() {
  {
    std::unique_lock lock(mutex_);
    wake_.wait_for(lock, kLoneMaskWait, [&] { return !scheduler_.only_lacks_masks() || has_news(); });
    wake_.wait_for(lock, std::clamp(last_step_time_ / kMaskWaitDivisor, kShortestMaskWait, kLongestMaskWait),
                   [&] { return !scheduler_.expects_masks(); });
  }
  scheduler_.apply_masks();
}

void EngineCore::hear_of_masks() {
  {
    const std::lock_guard lock(mutex_);
    masks_built_ = true;
  }
  wake_.notify_one();
}

// Sleeps while there is nothing to do.
EngineCore::Inbox EngineCore::take_inbox(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return busy_ = (can_step_ && !scheduler_.idle()) || has_news(); };
  if (dropped_.empty()) {
    wake_.wait(lock, stop, has_work);
  } else {
    wake_.wait_for(lock, stop, kReportRetryInterval, has_work);
  }
  masks_built_ = false;
  return std::exchange(inbox_, {});
}

void EngineCore::admit(Inbox inbox) {
  while (!inbox.arrivals.empty()) {
    auto& [id, arrival] = *open_.insert(inbox.arrivals.extract(inbox.arrivals.begin())).position;
    try {
      scheduler_.add(id, *std::exchange(arrival.request, std::nullopt));
    } catch (const std::bad_alloc&) {
      drop(id);
    }
    progress_.raise();
  }
  for (const RequestId id : inbox.cancellations) {
    if (open_.contains(id)) end(id, FinishReason::Abort);
  }
}

void EngineCore::deliver(RequestId id, RequestUpdate update) {
  const bool last = update.finish.has_value();
  try {
    open_.at(id).listener(std::move(update));
    if (last) open_.erase(id);
  } catch (const std::bad_alloc&) {
    drop(id);  // the reply would have a gap
  }
  progress_.raise();
}

void EngineCore::end(RequestId id, FinishReason reason) {
  RequestUpdate update;
  try {
    update = scheduler_.remove(id).value_or(RequestUpdate{});
    update.error = failure_;
  } catch (const std::bad_alloc&) {
    return drop(id);
  }
  update.finish = reason;
  publish_load();
  if (healthy_ && scheduler_.idle()) publish_expert_load();
  deliver(id, std::move(update));
}

void EngineCore::end_all(FinishReason reason) {
  while (!open_.empty()) end(open_.begin()->first, reason);
}

void EngineCore::drop(RequestId id) {
  dropped_.insert(open_.extract(id));
  scheduler_.remove(id);
  publish_load();
}

void EngineCore::report_dropped() {
  std::erase_if(dropped_, [](const auto& entry) {
    try {
      entry.second.listener({.finish = FinishReason::OutOfMemory, .error = kOutOfMemory});
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  });
}

void EngineCore::publish_expert_load() {
  if (!hooks_.read_expert_load) return;
  ExpertCounts load;
  try {
    load = hooks_.read_expert_load();
  } catch (const std::bad_alloc&) {
    return;  // a later step brings the counts up to date
  }
  expert_load_read_ = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  expert_load_.swap(load);
}

void EngineCore::publish_load() {
  const SchedulerTotals& totals = scheduler_.totals();
  const std::vector<std::int64_t>& accepted = totals.accepted_by_position;
  const std::lock_guard lock(mutex_);
  load_ = {.running = scheduler_.running(),
           .waiting = scheduler_.waiting() + static_cast<int>(inbox_.arrivals.size()),
           .used_kv_blocks = scheduler_.kv_blocks().used(),
           .total_kv_blocks = scheduler_.kv_blocks().total(),
           .preemptions = totals.preemptions,
           .steps = totals.steps,
           .prefix_queries = totals.prefix_queries,
           .prefix_hits = totals.prefix_hits,
           .drafts = totals.drafts,
           .draft_tokens = totals.draft_tokens,
           .accepted_tokens = std::reduce(accepted.begin(), accepted.end())};
  std::ranges::copy(accepted, load_.accepted_by_position.begin());
}

}  // namespace moesaic
