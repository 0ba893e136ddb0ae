#include "cluster/dispatcher.h"

#include <algorithm>
#include <exception>
#include <new>
#include <utility>

#include "core/threads/step_progress.h"

namespace moesaic {
namespace {

// close() cannot abort the requests that it ends, since their replicas may be stuck or gone. A replica that
// still delivers one is alive, and would otherwise decode it to its limit.
void abort_orphan(Replica& replica, RequestId id) {
  try {
    replica.abort_request(id);
  } catch (const std::bad_alloc&) {
    // The request's next update brings another chance.
  }
}

}  // namespace

// close() may race with a replica's delivery. This class serializes their calls of a listener, and drops any
// call after the last update.
class Dispatcher::GuardedListener {
 public:
  explicit GuardedListener(Listener listener) : listener_(std::move(listener)) {}

  void call(RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    if (!listener_) return;
    const bool last = update.finish.has_value();
    listener_(std::move(update));
    if (last) listener_ = nullptr;
  }

  // Returns false if the listener had no memory for the update.
  bool offer(RequestUpdate update) {
    try {
      call(std::move(update));
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

 private:
  std::mutex mutex_;
  Listener listener_;
};

Dispatcher::Dispatcher(std::optional<std::uint64_t> seed) {
  std::random_device entropy;
  seeds_.seed(seed ? *seed : std::uniform_int_distribution<std::uint64_t>()(entropy));
}

void Dispatcher::open(const std::map<int, Replica*>& replicas, const SchedulerLimits& limits) {
  const std::lock_guard lock(mutex_);
  std::vector<LoadBalancer::Capacity> capacities;
  for (const auto& [number, replica] : replicas) {
    const int kv_blocks = replica->total_kv_blocks();
    numbers_.push_back(number);
    replicas_.push_back(replica);
    stats_.push_back({.kv_blocks = {.total = kv_blocks}});
    capacities.push_back({limits.max_sequences, limits.prefix_caching ? kv_blocks : 0});
  }
  resets_done_.resize(replicas.size());
  load_balancer_.emplace(capacities);
}

void Dispatcher::close(FinishReason reason, const std::string& error) {
  std::unique_lock lock(mutex_);
  closing_update_ = {.finish = reason, .error = error};
  auto ended = std::exchange(open_, {});
  for (auto& [id, request] : ended) mark_finished(request);
  const auto resets = std::exchange(open_resets_, {});
  lock.unlock();
  for (const auto& [id, finished] : resets) finished(false);
  for (const auto& [id, request] : ended) {
    const int replica = numbers_[request.assignment.replica];
    try {
      request.listener->call({.id = id, .finish = reason, .error = error, .replica = replica});
    } catch (const std::bad_alloc&) {
      // No thread is left to offer this later, so the listener gets only one more chance.
      request.listener->offer(
          {.id = id, .finish = FinishReason::OutOfMemory, .error = kOutOfMemoryMessage, .replica = replica});
    }
  }
}

RequestHandle Dispatcher::add_request(Request request, Listener listener) {
  const LoadBalancer::Prompt prompt = load_balancer_->hash_prompt(request);
  const auto guarded = std::make_shared<GuardedListener>(std::move(listener));

  std::unique_lock lock(mutex_);
  const RequestId id = ++last_id_;
  if (closing_update_) {
    RequestUpdate last = *closing_update_;
    lock.unlock();
    last.id = id;
    last.replica = numbers_.front();
    guarded->call(std::move(last));
    return {id, numbers_.front()};
  }
  if (!request.seed) request.seed = seeds_();
  const LoadBalancer::Assignment assignment = load_balancer_->assign(prompt);
  const RequestHandle handle{id, numbers_[assignment.replica]};
  try {
    open_.emplace(id, OpenRequest{guarded, assignment});
    lock.unlock();
    replicas_[assignment.replica]->add_request(id, std::move(request));
  } catch (...) {
    if (!lock) lock.lock();
    if (closing_update_) return handle;  // close() has ended the request meanwhile.
    open_.erase(id);
    load_balancer_->finished(assignment);
    throw;
  }
  return handle;
}

void Dispatcher::abort_request(RequestId id) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return;
  Replica& replica = *replicas_[found->second.assignment.replica];
  lock.unlock();
  replica.abort_request(id);
}

void Dispatcher::reset_prefix_cache(ResetListener finished) {
  std::unique_lock lock(mutex_);
  if (closing_update_) {
    lock.unlock();
    return finished(false);
  }
  const ResetId id = ++last_reset_;
  try {
    open_resets_[id].swap(finished);
    load_balancer_->forget_prefixes();
    lock.unlock();
    for (Replica* replica : replicas_) replica->reset_prefix_cache(id);
  } catch (const std::exception&) {
    // A later reset or close() may have called the listener meanwhile.
    if (!lock) lock.lock();
    if (auto open = open_resets_.extract(id)) finished.swap(open.mapped());
    lock.unlock();
    if (finished) finished(false);
  }
}

void Dispatcher::finish_resets(int replica, ResetId done) {
  std::unique_lock lock(mutex_);
  ResetId& latest = resets_done_[index_of(replica)];
  latest = std::max(latest, done);
  decltype(open_resets_) due;
  const ResetId done_by_all = std::ranges::min(resets_done_);
  while (!open_resets_.empty() && open_resets_.begin()->first <= done_by_all)
    due.insert(open_resets_.extract(open_resets_.begin()));
  lock.unlock();
  for (const auto& [id, finished] : due) finished(true);
}

void Dispatcher::deliver(StepOutput& output) {
  // The stats and the load balancer are updated first, since a client may send its next request as soon as it
  // has an update.
  record(output);
  auto lost = output.updates.begin();
  for (RequestUpdate& update : output.updates) {
    if (!notify(output.replica, update)) *lost++ = {.id = update.id};
    note_step_progress();
  }
  output.updates.erase(lost, output.updates.end());
  if (const auto reset = std::exchange(output.reset, {})) finish_resets(output.replica, *reset);
}

void Dispatcher::record(StepOutput& output) {
  const std::lock_guard lock(mutex_);
  SchedulerStats& stats = stats_.at(index_of(output.replica));
  if (output.stats) stats = *output.stats;
  for (RequestUpdate& update : output.updates) {
    const auto found = open_.find(update.id);
    if (found == open_.end()) continue;
    OpenRequest& request = found->second;
    // The first reported time is kept, since a time from another node shifts with each message's delay.
    if (!request.scheduled) request.scheduled = update.scheduled;
    update.scheduled = request.scheduled;
    update.replica = output.replica;
    update.step = stats.steps;
    if (update.finish) {
      mark_finished(request);
    } else if (!update.tokens.empty()) {
      load_balancer_->prefilled(request.assignment);
    }
  }
}

void Dispatcher::mark_finished(OpenRequest& request) {
  if (!std::exchange(request.finished, true)) load_balancer_->finished(request.assignment);
}

bool Dispatcher::notify(int replica, RequestUpdate& update) {
  const RequestId id = update.id;
  const bool last = update.finish.has_value();
  std::unique_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) {
    lock.unlock();
    if (!last) abort_orphan(*replicas_[index_of(replica)], id);
    return true;
  }
  const std::shared_ptr<GuardedListener> listener = found->second.listener;
  lock.unlock();
  // A request that loses an update stays open for the last one, which its replica offers next.
  if (!listener->offer(std::move(update))) return false;
  if (last) {
    lock.lock();
    open_.erase(id);
  }
  return true;
}

// A request that is still on its way to the replica's scheduler counts as waiting.
SchedulerStats Dispatcher::stats(int replica) const {
  const std::lock_guard lock(mutex_);
  const std::size_t index = index_of(replica);
  SchedulerStats stats = stats_.at(index);
  stats.waiting = std::max(0, load_balancer_->open_requests(static_cast<int>(index)) - stats.running);
  return stats;
}

std::size_t Dispatcher::index_of(int replica) const {
  return std::ranges::find(numbers_, replica) - numbers_.begin();
}

}  // namespace moesaic
