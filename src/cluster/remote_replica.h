#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "cluster/messages.h"
#include "engine/replica.h"

namespace moesaic {

// A RemoteReplica is the head's proxy for a replica on a headless node, whose ReplicaHost answers it.
class RemoteReplica final : public Replica {
 public:
  RemoteReplica(int number, int kv_blocks, message::Sender send, OutputSink sink)
      : number_(number), kv_blocks_(kv_blocks), send_(std::move(send)), sink_(std::move(sink)) {}

  void add_request(RequestId id, Request request) override;
  void abort_request(RequestId id) override { send_(message::AbortRequest{number_, id}); }
  void reset_prefix_cache(ResetId id) override { send_(message::ResetPrefixCache{number_, id}); }
  int total_kv_blocks() const override { return kv_blocks_; }

  // Calls of receive() and end_dropped() must not overlap.
  // Gives an output to the sink. A request whose update the sink leaves is dropped: it is aborted on the
  // other node, and its later updates are discarded.
  void receive(message::Output arrival);
  // Offers the sink FinishReason::OutOfMemory for each dropped request that has not taken it yet.
  void end_dropped();

 private:
  const int number_;
  const int kv_blocks_;
  const message::Sender send_;
  const OutputSink sink_;
  std::set<RequestId> dropped_;

  std::mutex mutex_;  // keeps `last_grammar_` in the order of the messages
  std::shared_ptr<const GrammarSpec> last_grammar_;
};

}  // namespace moesaic
