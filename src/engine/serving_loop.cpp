#include "engine/serving_loop.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace moesaic {

ServingLoop::ServingLoop(const SchedulerLimits& limits, Compute compute, Drafter* drafter, Hooks hooks)
    : compute_(std::move(compute)), hooks_(std::move(hooks)), scheduler_(limits, drafter) {
  publish_load();
  publish_expert_load();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

RequestId ServingLoop::submit(Request request, Engine::Listener listener) {
  const std::lock_guard lock(mutex_);
  inbox_.arrivals.push_back({++last_id_, std::move(request), std::move(listener)});
  ++load_.waiting;
  wake_.notify_one();
  return last_id_;
}

void ServingLoop::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  inbox_.cancellations.push_back(id);
  wake_.notify_one();
}

Engine::Load ServingLoop::load() const {
  const std::lock_guard lock(mutex_);
  return load_;
}

ExpertCounts ServingLoop::expert_load() const {
  const std::lock_guard lock(mutex_);
  return expert_load_;
}

void ServingLoop::rouse() {
  const std::lock_guard lock(mutex_);
  wake_.notify_one();
}

void ServingLoop::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    admit(take_inbox(stop));
    try {
      if (healthy_ && !scheduler_.idle()) {
        step();
      } else if (is_expected()) {
        hooks_.serve_others();
      }
    } catch (const std::exception& fault) {
      if (stop.stop_requested()) break;
      failure_ = fault.what();
      healthy_ = false;
      if (hooks_.failed) hooks_.failed(failure_);
    }
    if (!healthy_) end_all(FinishReason::Error);
  }
  admit(take_inbox(stop));
  end_all(FinishReason::Abort);
}

void ServingLoop::step() {
  const Batch& batch = scheduler_.next_batch();
  publish_load();
  auto updates = scheduler_.commit(compute_(batch));
  publish_load();  // before the listeners, so that whoever hears of an end sees its pages free
  if (scheduler_.idle() || std::chrono::steady_clock::now() - expert_load_read_ >= std::chrono::seconds(1))
    publish_expert_load();
  for (auto& [id, update] : updates) deliver(id, std::move(update));
}

// Sleeps while there is nothing to do.
ServingLoop::Inbox ServingLoop::take_inbox(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, stop, [&] {
    return !scheduler_.idle() || !inbox_.arrivals.empty() || !inbox_.cancellations.empty() || is_expected();
  });
  return std::exchange(inbox_, {});
}

void ServingLoop::admit(Inbox inbox) {
  for (Arrival& arrival : inbox.arrivals) {
    scheduler_.add(arrival.id, std::move(arrival.request));
    listeners_.emplace(arrival.id, std::move(arrival.listener));
  }
  for (const RequestId id : inbox.cancellations) {
    if (listeners_.contains(id)) end(id, FinishReason::Abort);
  }
}

void ServingLoop::deliver(RequestId id, RequestUpdate update) {
  const bool last = update.finish.has_value();
  listeners_.at(id)(std::move(update));
  if (last) listeners_.erase(id);
}

void ServingLoop::end(RequestId id, FinishReason reason) {
  RequestUpdate update = scheduler_.remove(id).value_or(RequestUpdate{});
  update.finish = reason;
  update.error = failure_;
  publish_load();
  if (healthy_ && scheduler_.idle()) publish_expert_load();
  deliver(id, std::move(update));
}

void ServingLoop::end_all(FinishReason reason) {
  while (!listeners_.empty()) end(listeners_.begin()->first, reason);
}

void ServingLoop::publish_expert_load() {
  if (!hooks_.read_expert_load) return;
  ExpertCounts load = hooks_.read_expert_load();
  expert_load_read_ = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  expert_load_.swap(load);
}

void ServingLoop::publish_load() {
  const SchedulerTotals& totals = scheduler_.totals();
  const std::vector<std::int64_t>& accepted = totals.accepted_by_position;
  const std::lock_guard lock(mutex_);
  load_ = {.running = scheduler_.running(),
           .waiting = scheduler_.waiting() + static_cast<int>(inbox_.arrivals.size()),
           .used_pages = scheduler_.pages().used(),
           .total_pages = scheduler_.pages().total(),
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
