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

Sequence::Sequence(RequestId id, Request request, int vocabulary_size, int max_drafts)
    : id_(id),
      request_(std::move(request)),
      vocabulary_size_(vocabulary_size),
      max_drafts_(max_drafts),
      tokens_(request_.prompt) {
  std::ranges::sort(request_.stop_tokens);
  drafts_.reserve(max_drafts);
  reserve_block_table();
}

// The table has room for the next step's tokens and drafts ahead of time, so that the pool never allocates.
void Sequence::reserve_block_table() {
  const auto kv_blocks = static_cast<std::size_t>(kv_blocks_for(length() + 2 * max_drafts_ + 1));
  if (kv_blocks > kv_blocks_.capacity()) kv_blocks_.reserve(kv_blocks + kv_blocks / 2);
}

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

KvBlockKey Sequence::next_kv_block_key(bool next_token) const {
  const int first = prefix_kv_blocks_ * kKvBlockSize;
  KvBlockKey key{.before = prefix_};
  std::copy_n(tokens_.begin() + first, kKvBlockSize, key.tokens.begin());
  if (next_token) key.next_token = tokens_[first + kKvBlockSize];
  if (first == 0) key.salt = request_.cache_salt;
  return key;
}

void Sequence::take_cached_prefix(BlockPool& pool, bool next_token) {
  // Rows that give logits must be computed: the last, and those whose next prompt token is yet to be scored.
  const bool scoring = request_.prompt_logprobs && scored_ < prompt_length() - 1;
  const int limit = (scoring ? scored_ : length() - 1) / kKvBlockSize;
  try {
    for (; prefix_kv_blocks_ < limit; ++prefix_kv_blocks_) {
      const std::optional<PrefixId> longer = pool.take_cached(kv_blocks_, next_kv_block_key(next_token));
      if (!longer) break;
      prefix_ = *longer;
    }
  } catch (const std::bad_alloc&) {
    // The KV blocks that were not looked up are computed instead.
  }
  computed_ = prefix_kv_blocks_ * kKvBlockSize;
}

void Sequence::cache_full_blocks(BlockPool& pool, bool next_token) {
  // The last token is computed again if its masks are late, and a cached KV block is never written.
  const int settled = std::min(computed_ + step_.tokens, next_token || mask_job_ ? length() - 1 : length());
  try {
    for (; prefix_kv_blocks_ < settled / kKvBlockSize; ++prefix_kv_blocks_)
      prefix_ = pool.add_to_cache(next_kv_block_key(next_token), kv_blocks_[prefix_kv_blocks_]);
  } catch (const std::bad_alloc&) {
    // A later step caches the rest.
  }
}

void Sequence::release(BlockPool& pool) {
  pool.shrink(kv_blocks_, 0);
  computed_ = prefix_kv_blocks_ = 0;
  prefix_ = 0;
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
int Sequence::make_room_for_drafts(BlockPool& pool, int limit) {
  int drafts = std::max(0, std::min(limit, tokens_left() - 1));
  while (drafts > 0 && !pool.grow(kv_blocks_, length() + drafts)) --drafts;
  return drafts;
}

void Sequence::add_rows(Batch& batch, BlockPool& pool, int tokens, int spare_rows) {
  step_ = {.first = computed_, .first_row = batch.next_row(), .tokens = tokens};
  const bool samples = computed_ + tokens == length() && tokens_left() > 0;
  drafts_.resize(samples ? make_room_for_drafts(pool, std::min(static_cast<int>(drafts_.size()), spare_rows))
                         : 0);

  batch.block_tables.emplace_back(kv_blocks_);
  for (int position = computed_; position < computed_ + tokens; ++position) {
    if (request_.prompt_logprobs && position >= scored_ && position + 1 < prompt_length()) {
      batch.outputs.push_back(
          {batch.next_row(),
           {.given_token = tokens_[position + 1], .top_logprobs = *request_.prompt_logprobs}});
      ++step_.scores;
    }
    batch.add_token(tokens_[position], position);
  }
  step_.first_sample = static_cast<int>(batch.outputs.size());
  if (samples && !failure_) guard([&] { add_samples(batch); });
  step_.usable_samples = mask_job_ ? 0 : step_.samples;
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
  if (rules_ && !rules_->describe_next(batch, output)) return false;
  batch.outputs.push_back(output);
  ++step_.samples;
  return true;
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

void Sequence::abandon_masks(const MaskBuilder& builder) noexcept {
  if (!mask_job_) return;
  mask_job_->abandoned = true;
  try {
    builder(std::move(mask_job_));
  } catch (const std::bad_alloc&) {
    // The constraint has been destroyed on this thread instead.
  }
}

RequestUpdate Sequence::advance(std::span<const SampledToken>& results, Acceptance& acceptance) {
  const std::span<const SampledToken> scores = results.first(step_.scores);
  const std::span<const SampledToken> samples = results.subspan(step_.scores, step_.samples);
  results = results.subspan(scores.size() + samples.size());
  if (std::ranges::any_of(scores, &SampledToken::failed)) fail_with(FinishReason::Error, kNonFiniteLogits);
  if (!failure_)
    guard([&] { std::ranges::transform(scores, std::back_inserter(prompt_logprobs_), to_scored_token); });
  scored_ += step_.scores;
  computed_ += std::exchange(step_.tokens, 0);

  RequestUpdate update = empty_update();
  if (!failure_) {
    if (step_.samples > 0 && step_.usable_samples == 0) {  // Its masks were late.
      --computed_;
      if (rules_) rules_->pop(step_.samples - 1);
    }
    if (computed_ < length()) return update;
    update.prompt_logprobs = std::exchange(prompt_logprobs_, {});
    if (!samples.empty()) acceptance = {step_.usable_samples - 1, keep_samples(samples, update)};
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
// rows after a wrong draft are no part of the reply, so it does not matter if they have failed.
int Sequence::keep_samples(std::span<const SampledToken> samples, RequestUpdate& update) {
  const int drafts = step_.usable_samples - 1;
  int accepted = 0;
  while (accepted < drafts && !samples[accepted].failed() && samples[accepted].token == drafts_[accepted])
    ++accepted;
  const auto keep = [&](const SampledToken& sampled) {
    update.tokens.push_back(to_scored_token(sampled));
    tokens_.push_back(sampled.token);
  };
  guard([&] {
    for (const SampledToken& confirmed : samples.first(accepted)) {
      keep(confirmed);
      ++computed_;
    }
    const SampledToken& last = samples[accepted];
    if (last.failed()) return fail_with(FinishReason::Error, kNonFiniteLogits);
    if (rules_) {
      rules_->pop(step_.samples - 1 - accepted);
      rules_->push(last.token);
    }
    keep(last);
    reserve_block_table();
  });
  kept_drafts_ = accepted;
  masks_requested_ = false;
  return accepted;
}

DraftJob Sequence::draft_job(BlockPool& pool, int limit) {
  drafts_.clear();
  const int wanted = computed_ == length() - 1 ? make_room_for_drafts(pool, limit) : 0;
  return {.tokens = tokens_,
          .kv_blocks = kv_blocks_,
          .first = step_.first,
          .end = computed_,
          .first_row = step_.first_row,
          .wanted = wanted,
          .sampling = request_.sampling,
          .seed = request_.seed.value_or(0),
          .drafts = &drafts_};
}

}  // namespace moesaic
