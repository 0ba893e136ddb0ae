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

// What an EngineClient takes from the program around it.
struct EngineHost {
  // For the grammars of requests that come from another node. All nodes must have the same, or none.
  std::shared_ptr<const Tokenizer> tokenizer;
  // Called at most once, from any thread, when the engine ends of itself and has ended the open requests:
  // with true if a step has failed or stalled or a node is lost, and with false if the head has stopped the
  // deployment. It may come while the constructor or the destructor is blocked for good. It must be quick and
  // must not throw. A lone node whose mapped file has changed fails its requests, but does not call this.
  std::function<void(bool failed)> ended;
};

// Runs requests in continuous batches, on the replicas that this node feeds: its own and, if it is the head,
// those of the headless nodes. Every method may be called from any thread.
class EngineClient {
 public:
  // Called on one of the engine's threads, so it must be quick. A request's calls do not overlap. Its last,
  // and only that one, has `finish` set. It may throw only std::bad_alloc, and that call then does not count:
  // the request ends with FinishReason::OutOfMemory, which is offered until the listener takes it.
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

  // The data-parallel ranks that this node feeds, in ascending order.
  const std::vector<int>& replicas() const;

  // Takes one of replicas(). A listener finds them as the step that made its update left them.
  SchedulerStats stats(int replica) const;
  // For each layer with experts, how many tokens each has had since start-up, from the replicas of all nodes.
  // At most a second old.
  ExpertCounts expert_load() const;
  // False once the engine has ended. Every request then ends with FinishReason::Error.
  bool healthy() const;
  // Why the engine has ended, once it has.
  std::optional<std::string> failure() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace moesaic
