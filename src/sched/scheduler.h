#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sched/batch.h"
#include "sched/request.h"

namespace moesaic {

struct SchedulerLimits {
  int max_sequences = 0;  // at most `max_step_tokens`
  int max_step_tokens = 0;
  int pages = 0;  // enough for the longest request on its own
};

// Continuous batching, first come first served. A prompt is cut into chunks that fit a step. When pages run
// out, the newest sequence gives up its own and waits, to be computed again from its tokens.
//
// Calls to next_batch() and commit() alternate; the other methods change nothing between the two.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(limits.pages) {}

  void add(RequestId id, Request request);
  // Returns false if the request is not here.
  bool remove(RequestId id);
  // Guesses at a sequence's next tokens, which its next step verifies: each is kept if it equals the token
  // that would have been sampled anyway, and the rest are taken back.
  void propose(RequestId id, std::vector<TokenId> drafts);

  bool idle() const { return index_.empty(); }
  const Batch& next_batch();
  // Takes one result for each output of that batch.
  std::vector<std::pair<RequestId, RequestUpdate>> commit(std::span<const SampledToken> results);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const PagePool& pages() const { return pool_; }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  struct Sequence {
    RequestId id = 0;
    Request request;
    std::vector<TokenId> tokens;  // the prompt, and then what was generated
    std::vector<TokenId> drafts;
    std::vector<PageId> pages;
    std::vector<SampledToken> prompt_logprobs;  // until they are sent
    bool running = false;
    int cached = 0;  // tokens whose keys and values are in the pages
    int scored = 0;  // prompt tokens whose logprobs are known

    // In the current batch:
    int step_tokens = 0;  // without drafts
    int step_scores = 0;
    int step_samples = 0;

    int length() const { return static_cast<int>(tokens.size()); }
    int prompt_length() const { return static_cast<int>(request.prompt.size()); }
    int tokens_left() const { return request.max_tokens - (length() - prompt_length()); }
  };
  using Queue = std::list<Sequence>;

  int budget() const { return limits_.max_step_tokens - static_cast<int>(batch_.tokens.size()); }
  void preempt_newest();
  void schedule(Sequence& sequence, int spare_tokens);
  RequestUpdate advance(Sequence& sequence, std::span<const SampledToken> results);

  SchedulerLimits limits_;
  PagePool pool_;
  Queue running_;  // oldest first
  Queue waiting_;
  std::unordered_map<RequestId, Queue::iterator> index_;
  Batch batch_;
  std::int64_t preemptions_ = 0;
};

}  // namespace moesaic
