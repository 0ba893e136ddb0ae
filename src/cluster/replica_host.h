#pragma once

#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "cluster/messages.h"
#include "core/threads/task_pool.h"
#include "engine/replica.h"
#include "text/grammar/compile_queue.h"

namespace moesaic {

// A ReplicaHost feeds a headless node's replicas with what the head's RemoteReplicas send, and sends their
// outputs back. A grammar arrives as its source, and its requests wait here while it is compiled.
class ReplicaHost {
 public:
  // The keys are the replicas' data-parallel ranks. Without a tokenizer, a request with a constraint or a
  // thinking budget ends with an error.
  ReplicaHost(const std::map<int, Replica*>& replicas, std::shared_ptr<const Tokenizer> tokenizer,
              message::Sender send);

  // These three are called from one thread at a time, and return at once.
  void receive(message::AddRequest added);
  void receive(const message::AbortRequest& aborted);
  void receive(const message::ResetPrefixCache& reset);
  // This is the replicas' OutputSink.
  void send_to_head(StepOutput& output);
  // Stops the grammars that are being compiled. Nothing may be received after this. The replicas may then be
  // destroyed, and must be before this object is.
  void close();

 private:
  // Consecutive requests that have the same grammar share one Compilation.
  struct Compilation {
    std::shared_ptr<const GrammarSpec> spec;
    std::shared_ptr<const Grammar> grammar;
    std::vector<message::AddRequest> waiting;  // The grammar is being compiled while there are any.
  };
  struct HostedReplica {
    Replica* replica = nullptr;
    std::shared_ptr<Compilation> last_grammar;
  };

  void compile(const std::shared_ptr<Compilation>& compilation);
  void start_waiting(Compilation& compilation, std::shared_ptr<const Grammar> grammar,
                     const std::exception_ptr& fault);
  // A failure here, or the grammar's `fault`, ends only this request.
  void start(message::AddRequest added, const Grammar* grammar, const std::exception_ptr& fault = nullptr);
  void send_last_update(int replica, RequestUpdate update);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const message::Sender send_;
  std::optional<GrammarCompiler> compiler_;
  std::optional<CompileQueue> compile_queue_;
  std::optional<TaskPool> reading_;  // This thread parses a grammar and adds it to `compile_queue_`.

  std::mutex mutex_;  // guards these two, and the compilations
  std::map<int, HostedReplica> replicas_;
  std::unordered_set<RequestId> awaiting_grammar_;  // An aborted request leaves this at once.
};

}  // namespace moesaic
