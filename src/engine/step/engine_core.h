#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include "core/threads/step_progress.h"
#include "engine/expert_load.h"
#include "engine/replica.h"
#include "engine/step/inbox.h"
#include "engine/step/mask_pool.h"
#include "engine/step/model_executor.h"
#include "engine/step/request_tracker.h"
#include "engine/step/step_pacer.h"
#include "sched/drafter.h"
#include "sched/scheduler.h"

namespace moesaic {

// An EngineCore is a replica on this node. It runs the serving loop on a thread of its own, which is called
// the engine's thread.
class EngineCore final : public Replica {
 public:
  // The handler is called once, on the engine's thread, if a step fails. Every request then ends with that
  // reason, later ones too.
  using FailureHandler = std::function<void(const std::string& reason)>;

  // The model and the drafter must outlive this object. The drafter is null without speculation.
  EngineCore(int replica, const SchedulerLimits& limits, ModelExecutor& model, Drafter* drafter,
             OutputSink sink, FailureHandler failed);

  void add_request(RequestId id, Request request) override { inbox_.add(id, std::move(request)); }
  void abort_request(RequestId id) override { inbox_.abort(id); }
  void reset_prefix_cache(ResetId id) override { inbox_.reset_prefix_cache(id); }
  int total_kv_blocks() const override { return scheduler_.kv_blocks().total(); }

  ExpertCounts expert_load() const { return expert_load_.get(); }
  bool healthy() const { return healthy_; }
  // Makes a sleeping loop ask the model again whether other replicas wait for it.
  void wake_up() { inbox_.wake_up(); }

  // These three are for a watchdog. They take no lock, since a thread that is stuck may hold it.
  bool busy() const { return inbox_.busy() && !stopped_; }
  // Returns whether the engine's thread, or a pool that works for it, has done any work since the last call.
  bool take_progress() { return progress_.lower(); }
  // Returns whether the threads that build masks have no work, or have done some since the last call.
  bool masks_are_live() { return mask_pool_.is_live(); }

  // Stopping aborts the open requests. A step that fails after request_stop() is not reported as a failure.
  void request_stop() { thread_.request_stop(); }
  void join() { thread_.join(); }

 private:
  void run(const std::stop_token& stop);
  // Returns false if every sequence is waiting for its masks.
  bool step();
  // Launches the next step's backbone, if there is a next batch, before this step's tokens are known. Returns
  // false if it has left the step as it was, so that drafts may follow it.
  bool run_ahead(const std::function<void()>& send_tokens);
  void draft(const TimedStep& step, std::span<const DraftJob> jobs, bool ran_ahead);
  // Without other work, this first sleeps until the inbox has news.
  void admit_requests(const std::stop_token& stop, bool has_work);
  void fail_requests_until(const std::stop_token& stop, const std::string& reason);
  void emit(StepOutput& output);

  // Other threads use these. The inbox comes before the mask pool, whose threads wake it.
  std::atomic<bool> healthy_{true};
  std::atomic<bool> stopped_{false};
  ProgressFlag progress_;
  Inbox inbox_;
  MaskPool mask_pool_;
  ExpertLoadSnapshot expert_load_;

  // The engine's thread owns these.
  ModelExecutor& model_;
  Drafter* const drafter_;
  const OutputSink sink_;
  const FailureHandler failed_;
  Scheduler scheduler_;
  StepPacer pacer_;
  RequestTracker requests_;
  bool stopping_ = false;  // The other ranks may be gone by then, and a wait for the model would throw.

  std::jthread thread_;  // The thread comes last, so that it stops before the rest is destroyed.
};

}  // namespace moesaic
