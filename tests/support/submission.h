#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>

#include "core/error.h"
#include "sched/request.h"

// These helpers send requests to an EngineClient or a ReplicaClient, and collect the replies.
namespace moesaic {

// This timeout only turns a hang into a failure.
inline constexpr std::chrono::minutes kPatience{2};

struct Reply {
  std::vector<std::pair<TokenId, float>> tokens;
  FinishReason finish{};
  std::string error;

  bool operator==(const Reply&) const = default;
};

struct Submission {
  RequestId id;
  std::future<Reply> outcome;

  Reply wait() {
    if (outcome.wait_for(kPatience) != std::future_status::ready) fail("request {} never finished", id);
    return outcome.get();
  }
};

// A second update with `finish` would throw on the engine's thread. `on_token` runs there too.
Submission submit(auto& engine, Request request, const std::function<void()>& on_token = [] {}) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  std::future<Reply> outcome = promise->get_future();
  const auto listen = [=, reply = std::make_shared<Reply>()](const RequestUpdate& update) {
    for (const ScoredToken& sampled : update.tokens) {
      reply->tokens.emplace_back(sampled.token, sampled.logprob);
      on_token();
    }
    if (update.finish) promise->set_value({reply->tokens, *update.finish, update.error});
  };
  return {engine.add_request(std::move(request), listen).id, std::move(outcome)};
}

}  // namespace moesaic
