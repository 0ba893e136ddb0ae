#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cluster/messages.h"
#include "core/threads/task_pool.h"
#include "engine/step/engine_core.h"
#include "text/grammar/compile_queue.h"

namespace moesaic {

// Feeds a headless node's replicas with what the head's RemoteReplicas send, and sends their updates back.
class ReplicaHost {
 public:
  // The loops are given by their replicas' numbers. Without a tokenizer, constrained requests end with an
  // error.
  ReplicaHost(const std::map<int, EngineCore*>& loops, std::shared_ptr<const Tokenizer> tokenizer,
              message::Sender send);

  // These are called from one thread at a time, and return at once.
  void receive(message::Submit submission);
  void receive(const message::Cancel& cancellation);
  // Of the replicas whose load has changed. That is also sent before each update.
  void report_loads();
  // Stops the grammars that are being compiled. Nothing may be received after this, and the loops may
  // then be destroyed, which must be before this object is.
  void close();

 private:
  // One grammar for the requests that follow each other with it.
  struct Compilation {
    std::shared_ptr<const GrammarSpec> spec;
    std::shared_ptr<const Grammar> grammar;
    std::vector<message::Submit> waiting;  // It is being compiled while there are any.
  };
  struct Hosted {
    int number = 0;
    EngineCore* loop = nullptr;
    // From the head's ids to the loop's. A request that waits for its grammar has none yet.
    std::unordered_map<RequestId, std::optional<RequestId>> open;
    EngineClient::Load reported;
    std::shared_ptr<Compilation> last_grammar;
  };

  void compile(Hosted& replica, const std::shared_ptr<Compilation>& compilation);
  void start_waiting(Hosted& replica, Compilation& compilation, std::shared_ptr<const Grammar> grammar,
                     const std::exception_ptr& fault);
  // Call these three with `mutex_` held.
  void start(Hosted& replica, message::Submit submission);
  void send_update(Hosted& replica, RequestId id, RequestUpdate update);
  void report_load(Hosted& replica);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const message::Sender send_;
  std::optional<GrammarCompiler> compiler_;
  std::optional<CompileQueue> compile_queue_;
  std::optional<TaskPool> reading_;  // Adding to that queue parses the grammar.

  std::mutex mutex_;  // guards the replicas, and keeps their messages in order
  std::map<int, Hosted> replicas_;
};

}  // namespace moesaic
