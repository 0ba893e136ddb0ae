#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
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

// The Dispatcher gives each request its id, its seed and its replica, and hands the replicas' updates to the
// listeners. No other object holds a listener, so it can end every request whatever has become of the
// replicas. Every method may be called from any thread.
class Dispatcher {
 public:
  // EngineClient has the contracts of both listeners.
  using Listener = std::function<void(RequestUpdate)>;
  using ResetListener = std::function<void(bool done)>;

  // `seed` gives the seeds of requests that have none. Without it, they come from the system's entropy.
  explicit Dispatcher(std::optional<std::uint64_t> seed);

  // Only close() may be called before open(). The keys are the replicas' data-parallel ranks.
  void open(const std::map<int, Replica*>& replicas, const SchedulerLimits& limits);
  // Ends the open requests, and all later ones at once, with this reason and error in their last update.
  // Resets fail likewise.
  void close(FinishReason reason, const std::string& error);

  // The request must have been checked.
  RequestHandle add_request(Request request, Listener listener);
  void abort_request(RequestId id);
  void reset_prefix_cache(ResetListener finished);
  // This is the replicas' OutputSink.
  void deliver(StepOutput& output);

  const std::vector<int>& replicas() const { return numbers_; }
  SchedulerStats stats(int replica) const;

 private:
  class GuardedListener;
  struct OpenRequest {
    std::shared_ptr<GuardedListener> listener;
    LoadBalancer::Assignment assignment;
    std::optional<std::chrono::steady_clock::time_point> scheduled;
    bool finished = false;  // as far as the load balancer knows
  };

  std::size_t index_of(int replica) const;
  void record(StepOutput& output);
  void mark_finished(OpenRequest& request);
  // Returns false if the listener had no memory for the update.
  bool notify(int replica, RequestUpdate& update);
  // Calls the listeners of the resets that every replica has now done.
  void finish_resets(int replica, ResetId done);

  // These two, `stats_` and `resets_done_` are indexed as the load balancer's replicas are.
  std::vector<int> numbers_;
  std::vector<Replica*> replicas_;

  mutable std::mutex mutex_;  // guards the rest; no listener or replica is called under it
  std::vector<SchedulerStats> stats_;
  std::optional<LoadBalancer> load_balancer_;
  std::mt19937_64 seeds_;
  RequestId last_id_ = 0;
  std::unordered_map<RequestId, OpenRequest> open_;
  std::optional<RequestUpdate> closing_update_;
  ResetId last_reset_ = 0;
  std::map<ResetId, ResetListener> open_resets_;
  std::vector<ResetId> resets_done_;  // the latest of each replica
};

}  // namespace moesaic
