#include "cluster/dispatcher.h"

#include <algorithm>
#include <utility>

namespace moesaic {

class Dispatcher::Outlet {
 public:
  Outlet(EngineClient::Listener listener, int replica) : listener_(std::move(listener)), replica_(replica) {}

  void pass(RequestUpdate update) {
    const std::lock_guard lock(mutex_);
    if (!listener_) return;
    const bool last = update.finish.has_value();
    update.replica = replica_;
    listener_(std::move(update));
    if (last) listener_ = nullptr;
  }

 private:
  std::mutex mutex_;
  EngineClient::Listener listener_;
  const int replica_;
};

Dispatcher::Dispatcher(std::optional<std::uint64_t> seed) {
  std::random_device entropy;
  seeds_.seed(seed ? *seed : std::uniform_int_distribution<std::uint64_t>()(entropy));
}

void Dispatcher::open(const std::map<int, Replica*>& replicas, const SchedulerLimits& limits) {
  std::vector<LoadBalancer::Replica> room;
  for (const auto& [number, replica] : replicas) {
    numbers_.push_back(number);
    replicas_.push_back(replica);
    room.push_back({limits.max_sequences, limits.prefix_caching ? replica->load().total_kv_blocks : 0});
  }
  load_balancer_.emplace(room);
}

void Dispatcher::close(FinishReason reason, const std::string& error) {
  const RequestUpdate last{.finish = reason, .error = error};
  std::unique_lock lock(mutex_);
  closing_update_ = last;
  const auto ended = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [id, request] : ended) request.outlet->pass(last);
}

RequestId Dispatcher::submit(Request request, EngineClient::Listener listener) {
  std::unique_lock lock(mutex_);
  const RequestId first_id = ++submissions_ * replicas_.size();
  if (closing_update_) {
    RequestUpdate last = *closing_update_;
    lock.unlock();
    Outlet(std::move(listener), replica_of(first_id)).pass(std::move(last));
    return first_id;
  }

  if (!request.seed) request.seed = seeds_();
  const LoadBalancer::Assignment assignment = load_balancer_->assign(request);
  const RequestId id = first_id + assignment.replica;
  try {
    OpenRequest& open = open_[id] = {.assignment = assignment};
    open.outlet = std::make_shared<Outlet>(std::move(listener), replica_of(id));
    open.id_on_replica = replicas_[assignment.replica]->submit(
        std::move(request), [this, id](RequestUpdate update) { deliver(id, std::move(update)); });
  } catch (...) {
    open_.erase(id);
    load_balancer_->finished(assignment);
    throw;
  }
  return id;
}

void Dispatcher::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = open_.find(id); found != open_.end())
    replicas_[found->second.assignment.replica]->cancel(found->second.id_on_replica);
}

EngineClient::Load Dispatcher::load(int replica) const {
  return replicas_.at(std::ranges::find(numbers_, replica) - numbers_.begin())->load();
}

void Dispatcher::deliver(RequestId id, RequestUpdate update) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return;
  const std::shared_ptr<Outlet> outlet = found->second.outlet;
  // The router hears first, since a client may send its next request as soon as it has this update.
  const bool last = update.finish.has_value();
  if (last && !std::exchange(found->second.finished, true)) {
    load_balancer_->finished(found->second.assignment);
  } else if (!last && !update.tokens.empty()) {
    load_balancer_->prefilled(found->second.assignment);
  }
  lock.unlock();
  outlet->pass(std::move(update));
  if (!last) return;
  // A listener that throws is offered another last update, so the request stays until one has been taken.
  lock.lock();
  open_.erase(id);
}

}  // namespace moesaic
