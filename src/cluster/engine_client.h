#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/expert_load.h"
#include "engine/options.h"
#include "engine/replica.h"
#include "sched/request.h"
#include "sched/scheduler_stats.h"

namespace moesaic {

class Tokenizer;

// These sizes of the loaded model bound a request.
struct ModelInfo {
  int vocabulary_size = 0;
  int max_model_len = 0;
};

// An EngineHost holds what an EngineClient takes from the program around it.
struct EngineHost {
  // The tokenizer serves the grammars and thinking budgets of requests that come from another node. All nodes
  // must have the same tokenizer, or none.
  std::shared_ptr<const Tokenizer> tokenizer;
  // `ended` is called at most once, from any thread, when the engine ends by itself and has ended the open
  // requests: with true if a step has failed or stalled or a node is lost, and with false if the head has
  // stopped the deployment. It may come while the constructor or the destructor is blocked for good. It must
  // be quick and must not throw. A lone node whose mapped file has changed fails its requests, but does not
  // call this.
  std::function<void(bool failed)> ended;
};

// An EngineClient runs requests in continuous batches, on the replicas that this node feeds: its own and, if
// it is the head, those of the headless nodes. Every method may be called from any thread.
class EngineClient {
 public:
  // A listener is called on one of the engine's threads, so it must be quick. A request's calls do not
  // overlap. Its last, and only that one, has `finish` set. It may throw only std::bad_alloc, and that call
  // then does not count: the request ends with FinishReason::OutOfMemory, which is offered until the listener
  // takes it.
  using Listener = std::function<void(RequestUpdate)>;

  // Joins the other nodes, if there are any, loads the checkpoint in `folder`, and returns once all nodes
  // have. Throws an Error that names the file, tensor, flag or node at fault.
  EngineClient(const std::filesystem::path& folder, const EngineOptions& options, EngineHost host = {});
  // Aborts the open requests. With other nodes it ends the deployment. It waits for the step and the
  // grammars in progress, so a process that must not linger needs a deadline of its own.
  ~EngineClient();

  const ModelInfo& info() const;

  // Throws an Error that names the field at fault. Every request that is accepted can be served.
  RequestHandle add_request(Request request, Listener listener);
  // Takes effect before the next step, or on another node once it is told. Does nothing if the request has
  // finished.
  void abort_request(RequestId id);
  // Empties the prefix caches of replicas(), and returns without waiting for them. Running requests go on
  // unharmed. `finished` is called once, on this thread or one of the engine's, so it must be quick and must
  // not throw. It gets true once no later request can resume from anything computed before this call. It gets
  // false if the engine has failed or is stopping, or there was no memory to ask a replica.
  void reset_prefix_cache(std::function<void(bool done)> finished);

  // Returns the data-parallel ranks that this node feeds, in ascending order.
  const std::vector<int>& replicas() const;

  // Returns the stats of one of replicas(). A listener sees them as the step that made its update left them.
  SchedulerStats stats(int replica) const;
  // Returns the tokens routed to each expert since start-up, summed over the replicas of all nodes. The
  // counts are at most a second old.
  ExpertCounts expert_load() const;
  // Returns false once the engine has ended. Every request then ends with FinishReason::Error.
  bool healthy() const;
  // Returns why the engine has ended, or nothing while it runs.
  std::optional<std::string> failure() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace moesaic
