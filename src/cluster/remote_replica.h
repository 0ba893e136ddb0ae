#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "cluster/messages.h"
#include "engine/replica.h"

namespace moesaic {

// The head's view of a replica on a headless node, whose ReplicaHost answers it.
class RemoteReplica final : public Replica {
 public:
  RemoteReplica(int number, message::Sender send) : number_(number), send_(std::move(send)) {}

  RequestId submit(Request request, EngineClient::Listener listener) override;
  void cancel(RequestId id) override;
  // As last reported.
  EngineClient::Load load() const override;

  // These are called from one thread at a time.
  void receive(message::Update arrival);
  void receive(const message::Load& report);

 private:
  struct OpenRequest {
    EngineClient::Listener listener;
    std::optional<std::chrono::steady_clock::time_point> scheduled;  // by this node's clock
  };

  const int number_;
  const message::Sender send_;

  mutable std::mutex mutex_;  // guards the rest
  RequestId last_id_ = 0;
  std::unordered_map<RequestId, OpenRequest> open_;
  std::shared_ptr<const GrammarSpec> last_grammar_;
  EngineClient::Load load_;
};

}  // namespace moesaic
