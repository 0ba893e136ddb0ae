#pragma once

#include <span>
#include <string_view>

#include "engine/replica.h"
#include "engine/step/inbox.h"
#include "sched/scheduler.h"

namespace moesaic {

// A RequestTracker follows each of a replica's requests from its admission to its last update, and makes the
// StepOutputs.
//
// A request is dropped if there is no memory to admit it, or for the sink to take one of its updates. It then
// ends with FinishReason::OutOfMemory, and no other request notices. Ending a request never needs memory.
class RequestTracker {
 public:
  RequestTracker(int replica, Scheduler& scheduler, int max_sequences, OutputSink sink);

  // Sends the stats at the start of a step if the number of running requests has changed, since the step may
  // be long.
  void report_running();
  // Sends a step's updates.
  void send(std::span<RequestUpdate> updates);

  // These three change the scheduler's requests, so they come between steps.
  void admit(Inbox::Contents inbox);
  void end_dropped();
  void end_all(FinishReason reason, std::string_view error = {});

  // Returns whether end_dropped() has work to do. It also reports a reset again if the sink has left it.
  bool has_dropped() const { return !dropped_.empty() || output_.reset; }

 private:
  void end(RequestId id, FinishReason reason, std::string_view error = {});
  void append(RequestUpdate update);
  void flush_if_needed();
  void flush();

  Scheduler& scheduler_;
  const OutputSink sink_;
  StepOutput output_;  // Its list of updates never grows beyond its first capacity.
  int reported_running_ = 0;

  // Each request is in one of these.
  Inbox::Requests open_;
  Inbox::Requests finishing_;  // Their last updates are in `output_`.
  Inbox::Requests dropped_;
};

}  // namespace moesaic
