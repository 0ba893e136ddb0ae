#include "sched/sequence.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "core/memory/memory_budget.h"
#include "sched/token_masks.h"

namespace moesaic {
namespace {

constexpr const char* kNonFiniteLogits = "the model's logits hold NaN or infinity";
constexpr const char* kNoTokenLeft =
    "no token is left to choose: the constraint, allowed_token_ids, bad_words and min_tokens ban all";

ScoredToken to_scored_token(const SampledToken& sampled) {
  const auto top = sampled.top.begin();
  return {sampled.token, sampled.logprob, sampled.rank, {top, top + sampled.top_count}};
}

}  // namespace

Sequence::Sequence(RequestId id, Request request, const SchedulerLimits& limits)
    : id_(id),
      request_(std::move(request)),
      vocabulary_size_(limits.vocabulary_size),
      max_drafts_(limits.max_drafts),
      has_window_(limits.window > 0),
      tokens_(request_.prompt),
      cache_(prompt_length()) {
  std::ranges::sort(request_.stop_tokens);
  drafts_.reserve(max_drafts_);
  reserve_block_tables();
}

// The tables have room for the next step's tokens and drafts ahead of time.
void Sequence::reserve_block_tables() { cache_.reserve_tables(length() + 2 * max_drafts_ + 1, has_window_); }

// A failed allocation, or what the request's constraint throws, ends this request alone.
template <typename Work>
void Sequence::guard(Work work) {
  try {
    work();
  } catch (const OverBudget& refusal) {
    fail_with(refusal.fits_alone() ? FinishReason::OutOfMemory : FinishReason::Unsatisfiable, refusal.what());
  } catch (const std::bad_alloc&) {
    fail_with(FinishReason::OutOfMemory, kOutOfMemoryMessage);
  } catch (const std::exception& fault) {
    fail_with(FinishReason::Unsatisfiable, "the reply's constraint failed: ", fault.what());
  }
}

void Sequence::fail_with(FinishReason reason, std::string_view error, std::string_view detail) noexcept {
  try {
    failure_ = reason;
    error_.assign(error).append(detail);
  } catch (const std::bad_alloc&) {
    failure_ = FinishReason::OutOfMemory;
    error_ = kOutOfMemoryMessage;
  }
}

bool Sequence::stops_at(TokenId token) const {
  return std::ranges::binary_search(request_.stop_tokens, token);
}

bool Sequence::take_cached_prefix(CacheManager& caches) {
  // Rows that give logits must be computed: the last, and those whose next prompt token is yet to be scored.
  const bool scoring = request_.prompt_logprobs && scored_ < prompt_length() - 1;
  const std::optional<int> cached =
      caches.take_prefix(cache_, cache_keys(), scoring ? scored_ : length() - 1);
  computed_ = cached.value_or(0);
  return cached.has_value();
}

// A draft layer's entry depends on the next token. The last token is computed again if its masks are late,
// and a cached block is never written. A block has no key until its tokens are known.
void Sequence::publish(CacheManager& caches) {
  int settled = mask_job_ ? length() - 1 : known_length();
  if (caches.limits().draft_layer) settled = known_length() - 1;
  caches.publish(cache_, cache_keys(), std::min(computed_ + step_.tokens, settled));
}

void Sequence::release(CacheManager& caches) {
  caches.release(cache_);
  cache_.clear();
  draft_history_ = {};
  computed_ = 0;
}

bool Sequence::start() {
  if (scheduled_) return false;
  scheduled_ = std::chrono::steady_clock::now();
  cached_tokens_ = computed_;
  guard([&] {
    if (LogitRules::needed_by(request_)) rules_ = std::make_unique<LogitRules>(request_, vocabulary_size_);
    if (request_.constraint && tokens_left() > 0) {
      const MaskJob::Owner owner(request_.group, request_.group == 0 ? id_ : 0);
      mask_job_ =
          std::make_shared<MaskJob>(std::move(request_.constraint), owner, vocabulary_size_, max_drafts_);
    }
    if (request_.prompt_logprobs) prompt_logprobs_.reserve(request_.prompt.size() - 1);
  });
  return true;
}

// The last token of a reply is never fed back, so it needs no draft.
int Sequence::useful_drafts(int limit) const { return std::max(0, std::min(limit, tokens_left() - 1)); }

int Sequence::make_room_for_drafts(CacheManager& caches, int limit) {
  int drafts = useful_drafts(limit);
  while (drafts > 0 && !caches.reserve(cache_, length() + drafts)) --drafts;
  return drafts;
}

void Sequence::add_rows(Batch& batch, CacheManager& caches, int tokens, int spare_rows) {
  step_ = {
      .first = computed_, .first_row = batch.next_row(), .tokens = tokens, .has_placeholder = awaits_token_};
  const bool samples = computed_ + tokens == length() && tokens_left() > 0;
  drafts_.resize(
      samples ? make_room_for_drafts(caches, std::min(static_cast<int>(drafts_.size()), spare_rows)) : 0);

  batch.block_tables.push_back(cache_.tables());
  batch.histories.emplace_back(tokens_.data(), computed_);
  for (int position = computed_; position < computed_ + tokens; ++position) {
    if (request_.prompt_logprobs && position >= scored_ && position + 1 < prompt_length()) {
      batch.outputs.push_back(
          {batch.next_row(),
           {.given_token = tokens_[position + 1], .top_logprobs = *request_.prompt_logprobs}});
      ++step_.scores;
    }
    if (awaits_token_) {
      batch.add_placeholder(closed_.first_sample, position);
    } else {
      batch.add_token(tokens_[position], position);
    }
  }
  step_.first_sample = static_cast<int>(batch.outputs.size());
  if (samples && !failure_) guard([&] { add_samples(batch); });
  step_.usable_samples = mask_job_ ? 0 : step_.samples;

  // A layer stores all rows of a step before any attends, so the blocks can be shared within this step.
  publish(caches);
  const int certain = mask_job_ && samples ? tokens - 1 : tokens;
  caches.schedule(cache_, {computed_, step_.first_row, batch.next_row() - step_.first_row, certain}, length(),
                  batch);
}

// Each draft is pushed to the rules, so that the rows after it see it as history. The drafts end before the
// first that is a stop token, is banned, or leaves no token to follow it. If the model then samples that
// token, a later step reports the dead end.
void Sequence::add_samples(Batch& batch) {
  if (!add_sample(batch, batch.next_row() - 1)) return fail_with(FinishReason::Unsatisfiable, kNoTokenLeft);
  for (const TokenId draft : drafts_) {
    if (stops_at(draft) || !allows(batch, batch.outputs.back(), draft)) return;
    if (rules_) rules_->push(draft);
    const int position = length() + step_.samples - 1;
    if (!add_sample(batch, batch.next_row())) {
      rules_->pop(1);
      return;
    }
    batch.add_token(draft, position);
  }
}

bool Sequence::add_sample(Batch& batch, int row) {
  Batch::Output output{row,
                       {.params = request_.sampling,
                        .seed = request_.seed.value_or(0),
                        .position = length() + step_.samples,
                        .top_logprobs = request_.logprobs.value_or(-1)}};
  if (rules_ && !step_.has_placeholder && !rules_->describe_next(batch, output)) return false;
  batch.outputs.push_back(output);
  ++step_.samples;
  return true;
}

// The output is sampled even if the request fails, so it takes the rules only if they are whole and leave a
// token.
void Sequence::apply_rules(Batch& batch) {
  if (!rules_ || !step_.has_placeholder || failure_) return;
  guard([&] {
    Batch::Output output = batch.outputs[step_.first_sample];
    if (!rules_->describe_next(batch, output)) return fail_with(FinishReason::Unsatisfiable, kNoTokenLeft);
    batch.outputs[step_.first_sample] = output;
  });
}

void Sequence::request_masks(const MaskBuilder& builder) {
  if (!mask_job_ || std::exchange(masks_requested_, true)) return;
  if (length() > prompt_length()) mask_job_->prepare(kept_drafts_, tokens_.back(), drafts_);
  guard([&] { builder(mask_job_); });
}

// As in add_samples(), a draft that leaves no token to follow it only ends the drafts, and is no failure.
void Sequence::apply_masks(Batch& batch) {
  if (!needs_masks()) return;
  masks_late_ = !mask_job_->done();
  if (masks_late_) return;
  guard([&] {
    const int masks = std::min(step_.samples, mask_job_->count_masks(drafts_));
    int& usable = step_.usable_samples;
    for (; usable < masks; ++usable) {
      Batch::Output& output = batch.outputs[step_.first_sample + usable];
      if (!intersect_mask(batch, output, mask_job_->mask(usable))) break;
      add_penalties(batch, output, mask_job_->edits(usable));
    }
    if (usable == 0) fail_with(FinishReason::Unsatisfiable, kNoTokenLeft);
  });
}

void Sequence::apply_forced_token(Batch& batch) {
  if (step_.usable_samples == 0 || failure_) return;
  // A tokenizer may list more tokens than the model has logits.
  const std::optional<TokenId> token = forced_token();
  if (!token || *token >= vocabulary_size_ || (mask_job_ && !mask_allows(mask_job_->mask(0), *token))) return;
  guard([&] { force_token(batch, batch.outputs[step_.first_sample], *token, vocabulary_size_); });
}

void Sequence::abandon_masks(const MaskBuilder& builder) noexcept {
  if (!mask_job_) return;
  mask_job_->abandoned = true;
  try {
    builder(std::move(mask_job_));
  } catch (const std::bad_alloc&) {
    // The constraint has been destroyed on this thread instead.
  }
}

void Sequence::close_step() {
  closed_ = std::exchange(step_, {});
  scored_ += closed_.scores;
  computed_ += closed_.tokens;
  if (!failure_ && closed_.samples > 0 && closed_.usable_samples == 0) {  // Its masks were late.
    --computed_;
    if (rules_) rules_->pop(closed_.samples - 1);
  }
  closed_.reaches_end = computed_ == length();
  awaits_token_ = !failure_ && closed_.usable_samples > 0;
  is_ending_ = failure_ || (closed_.reaches_end && tokens_left() == 0);
}

RequestUpdate Sequence::advance(std::span<const SampledToken> results, Acceptance& acceptance) {
  awaits_token_ = false;
  const auto scores = results.subspan(closed_.first_sample - closed_.scores, closed_.scores);
  const auto samples = results.subspan(closed_.first_sample, closed_.samples);
  if (std::ranges::any_of(scores, &SampledToken::failed)) fail_with(FinishReason::Error, kNonFiniteLogits);
  if (!failure_)
    guard([&] { std::ranges::transform(scores, std::back_inserter(prompt_logprobs_), to_scored_token); });

  RequestUpdate update = empty_update();
  if (!failure_) {
    if (!closed_.reaches_end) return update;
    update.prompt_logprobs = std::exchange(prompt_logprobs_, {});
    if (!samples.empty()) acceptance = {closed_.usable_samples - 1, keep_samples(samples, update)};
  }
  drafts_.clear();

  if (failure_) {
    update.finish = failure_;
    update.error = std::move(error_);
  } else if (!update.tokens.empty() && stops_at(tokens_.back())) {
    update.finish = FinishReason::Stop;
  } else if (tokens_left() == 0) {
    update.finish = FinishReason::Length;
  }
  return update;
}

// Keeps the samples that confirm a draft, and the one after them. Returns the number of those drafts. The
// rows after a wrong draft are no part of the reply, so it does not matter if they have failed. Nor is a row
// that was sampled freely where a token turns out to be forced.
int Sequence::keep_samples(std::span<const SampledToken> samples, RequestUpdate& update) {
  const int drafts = closed_.usable_samples - 1;
  int accepted = 0;
  guard([&] {
    for (;; ++accepted, ++computed_) {
      const SampledToken& sampled = samples[accepted];
      if (sampled.failed()) return fail_with(FinishReason::Error, kNonFiniteLogits);
      update.tokens.push_back(to_scored_token(sampled));
      tokens_.push_back(sampled.token);
      if (request_.forcer) request_.forcer->accept(sampled.token);
      if (accepted == drafts || sampled.token != drafts_[accepted] || forced_token()) break;
    }
    if (rules_) {
      rules_->pop(closed_.samples - 1 - accepted);
      rules_->push(tokens_.back());
    }
    reserve_block_tables();
  });
  kept_drafts_ = accepted;
  masks_requested_ = false;
  return accepted;
}

DraftJob Sequence::draft_job(CacheManager& caches, int limit) {
  drafts_.clear();
  const bool takes_drafts = computed_ == length() - 1 && (!mask_job_ || mask_job_->takes_drafts());
  int wanted = takes_drafts ? useful_drafts(limit) : 0;
  // Only a draft layer needs blocks this early. Taking one may evict a cached prefix.
  if (caches.limits().draft_layer) wanted = make_room_for_drafts(caches, wanted);
  return {.tokens = tokens_,
          .tables = cache_.tables(),
          .first = closed_.first,
          .end = computed_,
          .first_row = closed_.first_row,
          .pending_output = awaits_token_ ? std::optional(closed_.first_sample) : std::nullopt,
          .wanted = wanted,
          .sampling = request_.sampling,
          .seed = request_.seed.value_or(0),
          .drafts = &drafts_,
          .history = &draft_history_};
}

}  // namespace moesaic
