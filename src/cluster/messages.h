#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "engine/expert_load.h"
#include "engine/replica.h"
#include "text/grammar/grammar_compiler.h"
#include "text/parsers/thinking_budget.h"

// The engines of a deployment exchange these messages. All nodes run one build, so the encoding has no
// versions.
namespace moesaic::message {

// Each node sends this to the head before it loads the model.
struct Kernels {
  std::string name;
  std::uint64_t digest = 0;  // of their results on a fixed problem
};

// Each node sends this to all others after it has loaded the model.
struct Loaded {
  int max_model_len = 0;
  int kv_blocks = 0;  // of each of the sender's replicas
};

// A node sends this to the other nodes that have replicas: see NodeLinks::wake_others.
struct Wake {
  std::uint64_t round = 0;
};

// A node sends the head the sum over its own replicas. The head sends a node the sum over all others.
struct Experts {
  ExpertCounts counts;
};

// These three go from the head to a headless node.
struct AddRequest {
  int replica = 0;
  RequestId id = 0;
  Request request;  // What it points to stays behind.
  std::optional<ConstraintOptions> constraint;
  // The grammar is left out if the replica's last constrained request had it, so that many choices send it
  // once.
  std::optional<GrammarSpec> grammar;
  std::optional<ThinkingBudget> thinking_budget;
};

struct AbortRequest {
  int replica = 0;
  RequestId id = 0;
};

struct ResetPrefixCache {
  int replica = 0;
  ResetId id = 0;
};

// A headless node sends this to the head, once for each step of each replica.
struct Output {
  StepOutput output;
  // Nodes share no clock, so the receiver converts the updates' times by their distance from `sent`, which is
  // on the sender's clock too.
  std::chrono::steady_clock::time_point sent;
};

using Any = std::variant<Kernels, Loaded, Wake, Experts, AddRequest, AbortRequest, ResetPrefixCache, Output>;
// A Sender queues a message for one node.
using Sender = std::function<void(const Any&)>;

std::string encode(const Any& message);
// Throws an Error unless `bytes` are exactly one message. No list is made longer than they are.
Any decode(std::string_view bytes);

}  // namespace moesaic::message
