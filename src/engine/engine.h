#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "engine/options.h"
#include "sched/request.h"

namespace moesaic {

// What a front end needs to know about the loaded model.
struct ModelInfo {
  int vocabulary_size = 0;
  int max_model_len = 0;
  std::vector<TokenId> eos_tokens;  // from generation_config.json, or else config.json; may be empty
  SamplingParams default_sampling;  // from generation_config.json
  float default_repetition_penalty = 1;
  std::optional<int> default_max_tokens;
};

// Runs requests on a thread of its own, in continuous batches. Every method may be called from any thread.
class Engine {
 public:
  // Called on the engine's thread, so it must be quick and must not throw. A request's last call, and only
  // that one, has `finish` set.
  using Listener = std::function<void(RequestUpdate)>;

  // Loads the checkpoint in `folder`. Throws an Error that names the file, tensor or flag at fault.
  Engine(const std::filesystem::path& folder, const EngineOptions& options);
  // Aborts the open requests.
  ~Engine();

  const ModelInfo& info() const;

  // Throws an Error that names the field at fault. Every request that is accepted can be served.
  RequestId submit(Request request, Listener listener);
  // Takes effect before the next step. Does nothing if the request has finished.
  void cancel(RequestId id);

  struct Load {
    int running = 0;
    int waiting = 0;
    int used_pages = 0;
    int total_pages = 0;
    // Totals since start-up.
    std::int64_t preemptions = 0;
    std::int64_t steps = 0;
    std::int64_t prefix_queries = 0;  // in tokens, as are the hits
    std::int64_t prefix_hits = 0;
    std::int64_t drafts = 0;  // times that a sequence's step verified some
    std::int64_t draft_tokens = 0;
    std::int64_t accepted_tokens = 0;
    std::array<std::int64_t, kMaxDraftTokens> accepted_by_position{};
  };
  Load load() const;
  // False once a step has failed. Every request then ends with FinishReason::Error.
  bool healthy() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace moesaic
