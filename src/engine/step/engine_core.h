#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "cluster/engine_client.h"
#include "core/threads/step_progress.h"
#include "engine/step/mask_pool.h"
#include "sched/scheduler.h"

namespace moesaic {

// The engine's thread: takes requests in, steps the scheduler, and hands the updates out. Its methods are
// those of EngineClient, for requests that have been checked and given a seed. An allocation that fails while
// a request is admitted, told or ended fails that request alone.
class EngineCore {
 public:
  // Returns one result for each of the batch's outputs. It calls `before_sampling` as late as it can, since
  // that gives the outputs their grammars' masks.
  using Compute = std::function<std::span<const SampledToken>(const Batch&,
                                                              const std::function<void()>& before_sampling)>;

  // Called on the loop's thread. Any may be empty.
  struct Hooks {
    std::function<ExpertCounts()> read_expert_load;
    std::function<void(const std::string& reason)> failed;
    // While the first says so, an idle loop calls the second instead of sleeping.
    std::function<bool()> is_expected;
    std::function<void()> serve_others;
  };

  EngineCore(const SchedulerLimits& limits, Compute compute, Drafter* drafter, Hooks hooks = {});

  RequestId submit(Request request, EngineClient::Listener listener);
  void cancel(RequestId id);
  EngineClient::Load load() const;
  ExpertCounts expert_load() const;
  bool healthy() const { return healthy_; }

  // These three are for a watchdog, and take no lock, since a thread that is stuck may hold it.
  bool busy() const { return busy_; }
  // Returns whether the loop's thread, or a pool that works for it, has done any work since the last call.
  bool take_progress() { return progress_.lower(); }
  // The same for the threads that build masks, but true too while they have no work.
  bool masks_are_live() { return mask_pool_.is_live(); }

  // Makes a sleeping loop ask `is_expected` again.
  void wake_up();
  // What the destructor does, in two parts. A step that fails between them is no fault.
  void request_stop() { thread_.request_stop(); }
  void join() { thread_.join(); }

 private:
  struct OpenRequest {
    std::optional<Request> request;  // until the scheduler has it
    EngineClient::Listener listener;
  };
  // submit() allocates a request's node, which then moves from map to map without another allocation.
  using Requests = std::map<RequestId, OpenRequest>;
  struct Inbox {
    Requests arrivals;
    std::vector<RequestId> cancellations;
  };

  void run(const std::stop_token& stop);
  // Returns false if every sequence is waiting for its masks.
  bool step();
  void await_masks();
  void hear_of_masks();
  Inbox take_inbox(const std::stop_token& stop);
  void admit(Inbox inbox);
  void deliver(RequestId id, RequestUpdate update);
  void end(RequestId id, FinishReason reason);
  void end_all(FinishReason reason);
  void drop(RequestId id);
  void report_dropped();
  void wake();
  void publish_load();
  void publish_expert_load();
  bool is_expected() const { return healthy_ && hooks_.is_expected && hooks_.is_expected(); }
  // Whether there is more to do than the last batch had. Call it with `mutex_` held.
  bool has_news() const {
    return masks_built_ || !inbox_.arrivals.empty() || !inbox_.cancellations.empty() || is_expected();
  }

  std::atomic<bool> healthy_{true};
  std::atomic<bool> busy_{false};  // from when there is work until the thread finds none left
  ProgressFlag progress_;

  mutable std::mutex mutex_;  // guards the members of this group
  std::condition_variable_any wake_;
  Inbox inbox_;
  bool masks_built_ = false;  // since the inbox was last taken
  EngineClient::Load load_;
  ExpertCounts expert_load_;
  RequestId last_id_ = 0;

  MaskPool mask_pool_;  // Its threads use the group above.

  // The engine's thread owns these.
  Compute compute_;
  Hooks hooks_;
  Scheduler scheduler_;
  Requests open_;
  Requests dropped_;  // for lack of memory; their listeners have yet to hear of it
  std::string failure_;
  bool can_step_ = false;  // as far as the last attempt shows
  std::chrono::nanoseconds last_step_time_{0};
  std::chrono::nanoseconds time_for_small_steps_{0};
  std::chrono::steady_clock::time_point expert_load_read_;

  std::jthread thread_;  // last, so that it stops before anything else is destroyed
};

}  // namespace moesaic
