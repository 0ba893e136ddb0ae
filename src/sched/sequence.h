#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sched/batch.h"
#include "sched/cache/cache_manager.h"
#include "sched/drafter.h"
#include "sched/logit_rules.h"
#include "sched/mask_job.h"
#include "sched/request.h"
#include "sched/speculation/draft_history.h"

namespace moesaic {

// An Acceptance counts the drafts of one sequence that a step has verified, and those that it has accepted.
struct Acceptance {
  int drafts = 0;
  int accepted = 0;
};

// A Sequence is one request in the scheduler: its tokens, its caches, and its rows in a step.
//
// Its step is open from add_rows() to close_step(), and then closed until advance() takes the results. With
// async scheduling, the next step opens meanwhile.
class Sequence {
 public:
  Sequence(RequestId id, Request request, const SchedulerLimits& limits);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  RequestId id() const { return id_; }
  // The length includes a token that the closed step is still sampling.
  int length() const { return known_length() + (awaits_token_ ? 1 : 0); }
  int computed() const { return computed_; }
  // Returns whether cached KV blocks may save computing the prompt.
  bool reads_prefix_cache() const { return !request_.prompt_logprobs; }

  // Resumes from the longest cached prefix. Returns false if the sequence should wait a step for a longer
  // one.
  bool take_cached_prefix(CacheManager& caches);
  // Adds to the prefix cache the blocks that are full, or will be once the open step has run.
  void publish(CacheManager& caches);
  // Makes publish() do nothing until the sequence is computed again.
  void stop_publishing() { cache_.stop_publishing(); }
  // Makes room for all of the sequence's tokens, or returns false.
  bool reserve(CacheManager& caches) { return is_ending_ || caches.reserve(cache_, length()); }
  // Gives back what only the last step and its drafts needed.
  void commit(CacheManager& caches) { caches.commit(cache_, computed_, length()); }
  // Gives back everything, so that the sequence must be computed again.
  void release(CacheManager& caches);
  // Does the same for a finished sequence, but keeps the block tables, which its last draft job reads.
  void retire(CacheManager& caches) { caches.release(cache_); }
  // Notes that the sequence is about to run, and returns true the first time.
  bool start();
  int table_row() const { return cache_.table_row; }
  void set_table_row(int row) { cache_.table_row = row; }

  // Returns whether the sequence has nothing to compute: it ends with its closed step, or needs late masks.
  bool sits_out() const { return is_ending_ || is_blocked_on_masks(); }
  // Returns whether at most the last token is left to compute after the open step.
  bool is_past_prefill() const { return computed_ + step_.tokens >= length() - 1; }
  bool has_drafts() const { return !drafts_.empty(); }
  // Adds the next `tokens` tokens to the batch. If they are the sequence's last, its drafts follow in up to
  // `spare_rows` rows.
  void add_rows(Batch& batch, CacheManager& caches, int tokens, int spare_rows);
  // Counts the open step's rows as computed, but for the drafts. Its samples must have their masks by now.
  void close_step();
  // Takes the results of the closed step's whole batch, and appends the tokens that the sequence keeps.
  RequestUpdate advance(std::span<const SampledToken> results, Acceptance& acceptance);
  // Returns whether the sequence has kept any row of its closed step.
  bool has_advanced() const { return computed_ > closed_.first; }
  // Describes the closed step, and asks for up to `limit` drafts.
  DraftJob draft_job(CacheManager& caches, int limit);
  RequestUpdate empty_update() const {
    return {.id = id_, .scheduled = scheduled_, .cached_tokens = cached_tokens_};
  }

  // Gives the open step's sample its edits and mask, if add_rows() did not know the token before it.
  void apply_rules(Batch& batch);

  // The methods below concern the request's constraint, and do nothing without one. request_masks() asks the
  // builder for the next samples' masks, unless it has been asked already.
  void request_masks(const MaskBuilder& builder);
  // These say whether the open step's samples need masks that are not built yet, and whether those masks
  // are due soon.
  bool lacks_masks() const { return needs_masks() && !mask_job_->done(); }
  bool expects_masks() const { return lacks_masks() && !mask_job_->slow; }
  // Gives the samples their masks. If the masks are late, the step keeps none of the last token's work.
  void apply_masks(Batch& batch);
  // A sequence whose masks were late sits out until this notices that they are built.
  void poll_masks() { masks_late_ = masks_late_ && !mask_job_->done(); }
  void abandon_masks(const MaskBuilder& builder) noexcept;

  // After apply_masks(), this leaves the next sample no choice but the forced token, if there is one.
  void apply_forced_token(Batch& batch);

 private:
  struct Step {
    int first = 0;  // position
    int first_row = 0;
    int tokens = 0;  // without drafts
    int scores = 0;
    int samples = 0;
    int first_sample = 0;    // index into the batch's outputs; the scores come just before
    int usable_samples = 0;  // the leading samples, whose masks were built and left a token
    bool has_placeholder = false;
    bool reaches_end = false;  // close_step() sets this if no token is left to compute.
  };

  int known_length() const { return static_cast<int>(tokens_.size()); }
  int prompt_length() const { return static_cast<int>(request_.prompt.size()); }
  int tokens_left() const { return request_.max_tokens - (length() - prompt_length()); }
  bool needs_masks() const { return mask_job_ && step_.samples > 0 && !failure_; }
  bool is_blocked_on_masks() const { return masks_late_ && computed_ == length() - 1; }
  std::optional<TokenId> forced_token() const {
    return request_.forcer ? request_.forcer->forced() : std::nullopt;
  }
  bool stops_at(TokenId token) const;
  CacheKeys cache_keys() const { return {tokens_, request_.cache_salt}; }
  int useful_drafts(int limit) const;
  int make_room_for_drafts(CacheManager& caches, int limit);
  void add_samples(Batch& batch);
  bool add_sample(Batch& batch, int row);
  int keep_samples(std::span<const SampledToken> samples, RequestUpdate& update);
  template <typename Work>
  void guard(Work work);
  void fail_with(FinishReason reason, std::string_view error, std::string_view detail = {}) noexcept;
  void reserve_block_tables();

  RequestId id_;
  Request request_;
  int vocabulary_size_;
  int max_drafts_;
  bool has_window_;
  std::unique_ptr<LogitRules> rules_;  // made when a request that has rules first runs
  std::vector<TokenId> tokens_;        // the prompt, and then what was generated
  std::vector<TokenId> drafts_;
  DraftHistory draft_history_;
  Step step_;  // the open one
  Step closed_;
  bool awaits_token_ = false;            // from the closed step
  bool is_ending_ = false;               // The closed step ends the request, whatever it samples.
  std::optional<FinishReason> failure_;  // ends the request at the next advance()
  std::string error_;

  std::shared_ptr<MaskJob> mask_job_;  // takes over the request's constraint when it first runs
  bool masks_requested_ = false;       // since `tokens_` last grew
  bool masks_late_ = false;
  int kept_drafts_ = 0;  // in the last step that sampled

  SequenceCache cache_;
  int computed_ = 0;  // tokens that are in the caches

  std::vector<ScoredToken> prompt_logprobs_;  // until they are sent
  int scored_ = 0;                            // positions whose next prompt token has been scored
  std::optional<std::chrono::steady_clock::time_point> scheduled_;
  int cached_tokens_ = 0;
};

}  // namespace moesaic
