#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <random>
#include <thread>
#include <unordered_map>

#include "engine/engine.h"
#include "sched/scheduler.h"

namespace moesaic {

// The engine's thread: takes requests in, steps the scheduler, and hands the updates out. Its methods are
// those of Engine, for requests that have been checked.
class ServingLoop {
 public:
  // Returns one result for each of the batch's outputs.
  using Compute = std::function<std::span<const SampledToken>(const Batch&)>;

  // `seed` gives the seeds of requests that have none.
  ServingLoop(const SchedulerLimits& limits, Compute compute, Drafter* drafter, std::uint64_t seed);

  RequestId submit(Request request, Engine::Listener listener);
  void cancel(RequestId id);
  Engine::Load load() const;
  bool healthy() const { return healthy_; }

 private:
  struct Arrival {
    RequestId id;
    Request request;
    Engine::Listener listener;
  };
  struct Inbox {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancellations;
  };

  void run(const std::stop_token& stop);
  void step();
  Inbox take_inbox(const std::stop_token& stop);
  void admit(Inbox inbox);
  void deliver(RequestId id, RequestUpdate update);
  void end(RequestId id, FinishReason reason);
  void end_all(FinishReason reason);
  void publish_load();

  std::atomic<bool> healthy_{true};

  // The engine's thread owns these.
  Compute compute_;
  Scheduler scheduler_;
  std::unordered_map<RequestId, Engine::Listener> listeners_;
  std::string failure_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable_any wake_;
  Inbox inbox_;
  Engine::Load load_;
  RequestId last_id_ = 0;
  std::mt19937_64 seeds_;

  std::jthread thread_;  // last, so that it stops before anything else is destroyed
};

}  // namespace moesaic
