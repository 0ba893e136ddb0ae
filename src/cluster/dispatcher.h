#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

#include "cluster/load_balancer.h"
#include "engine/replica.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// Seeds requests and deals them out to replicas. It keeps their listeners, so it can end them all whatever
// has become of the replicas. Its methods are those of EngineClient, for requests that have been checked.
class Dispatcher {
 public:
  // `seed` gives the seeds of requests that have none. Without it, they come from the system's entropy.
  explicit Dispatcher(std::optional<std::uint64_t> seed);

  // Comes before all that follows but close(). The replicas are given by their numbers, and must stop calling
  // listeners before this object is destroyed.
  void open(const std::map<int, Replica*>& replicas, const SchedulerLimits& limits);
  // Ends the open requests, and all later ones at once, with this as their last update.
  void close(FinishReason reason, const std::string& error);

  RequestId submit(Request request, EngineClient::Listener listener);
  void cancel(RequestId id);
  const std::vector<int>& replicas() const { return numbers_; }
  int replica_of(RequestId id) const { return numbers_[id % numbers_.size()]; }
  EngineClient::Load load(int replica) const;

 private:
  // Keeps a request's updates apart, and drops any after the last.
  class Outlet;
  struct OpenRequest {
    std::shared_ptr<Outlet> outlet;
    LoadBalancer::Assignment assignment;
    RequestId id_on_replica = 0;
    bool finished = false;
  };

  void deliver(RequestId id, RequestUpdate update);

  // The router's replicas are places in these.
  std::vector<int> numbers_;
  std::vector<Replica*> replicas_;

  std::mutex mutex_;  // guards the rest
  std::optional<LoadBalancer> load_balancer_;
  std::mt19937_64 seeds_;
  std::uint64_t submissions_ = 0;
  std::unordered_map<RequestId, OpenRequest> open_;
  std::optional<RequestUpdate> closing_update_;
};

}  // namespace moesaic
