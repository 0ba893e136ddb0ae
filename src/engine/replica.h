#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "sched/request.h"
#include "sched/scheduler_stats.h"

namespace moesaic {

// A RequestHandle identifies a request that has been added, and the replica that it was sent to.
struct RequestHandle {
  RequestId id = 0;
  int replica = 0;  // a data-parallel rank
};

// The dispatcher numbers the resets of the prefix cache from 1. A reset also does the work of all earlier
// ones.
using ResetId = std::uint64_t;

// A StepOutput holds all that a replica reports of one step, as vLLM's EngineCoreOutputs does. A replica also
// sends one between steps, when requests are aborted or start to run, or it has reset its prefix cache.
struct StepOutput {
  int replica = 0;
  std::vector<RequestUpdate> updates;   // at most one for each request
  std::optional<SchedulerStats> stats;  // with the finished requests gone; unset if no scheduler took part
  std::optional<ResetId> reset;         // the reset of the prefix cache that the replica has just done
};

// An OutputSink takes a replica's outputs, one at a time, on the replica's thread. It must be quick, and must
// not throw. It erases the updates that it has taken, and leaves those that it had no memory for. A request
// that loses an update in this way ends with FinishReason::OutOfMemory, which is offered until the sink takes
// it. Likewise, `reset` is offered until the sink clears it.
using OutputSink = std::function<void(StepOutput&)>;

// A Replica is a data-parallel rank, on this node or another. Its methods may be called from any thread,
// return at once, and never call the sink themselves.
class Replica {
 public:
  virtual ~Replica() = default;

  // The request must have been checked, and have a seed. Its last update, and only that one, has `finish`
  // set.
  virtual void add_request(RequestId id, Request request) = 0;
  // Does nothing if the request has finished.
  virtual void abort_request(RequestId id) = 0;
  // Empties the prefix cache between two steps, and then says so in a StepOutput.
  virtual void reset_prefix_cache(ResetId id) = 0;
  virtual int total_kv_blocks() const = 0;
};

}  // namespace moesaic
