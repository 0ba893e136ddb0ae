#include "sched/fake_model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "support/allocation_failure.h"

namespace moesaic::test {
namespace {

using Logits = std::array<float, kVocabulary>;

// Returns the fake logprob of a prompt token.
int score_of(std::span<const TokenId> context) { return static_cast<int>(hash_of(context, 0) >> 40); }

// Logits lie between -2 and 2, so that each penalty changes the winner now and then.
Logits logits_of(std::span<const TokenId> context, std::uint64_t seed) {
  const std::uint64_t hash = hash_of(context, seed);
  Logits logits{};
  for (TokenId token = 0; token < kVocabulary; ++token) {
    logits[token] = static_cast<float>(mix(hash, token) >> 52) / 1024 - 2;
  }
  return logits;
}

TokenId best_of(const Logits& logits) {
  return static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
}

bool has(std::span<const TokenId> tokens, TokenId token) {
  return std::find(tokens.begin(), tokens.end(), token) != tokens.end();
}

bool fits_constraint(const Request& request, const std::vector<TokenId>& reply, TokenId token) {
  return !request.constraint || static_cast<FakeConstraint&>(*request.constraint).rule(reply, token);
}

std::optional<TokenId> forced_token(const Request& request, const std::vector<TokenId>& reply) {
  if (!request.forcer) return std::nullopt;
  const std::optional<TokenId> token = static_cast<FakeForcer&>(*request.forcer).rule(reply);
  return token && fits_constraint(request, reply, *token) ? token : std::nullopt;
}

bool is_banned(const Request& request, std::vector<TokenId> reply, TokenId token) {
  if (!request.allowed_tokens.empty() && !has(request.allowed_tokens, token)) return true;
  if (std::ssize(reply) < request.min_tokens && has(request.stop_tokens, token)) return true;
  if (!fits_constraint(request, reply, token)) return true;
  reply.push_back(token);
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.size() <= reply.size() && std::equal(word.rbegin(), word.rend(), reply.rbegin())) return true;
  }
  return false;
}

bool is_discouraged(const Request& request, const std::vector<TokenId>& reply, TokenId token) {
  const auto* constraint = static_cast<const FakeConstraint*>(request.constraint.get());
  if (!constraint || constraint->discouraged_mask.empty() ||
      (constraint->discouraged_mask[token / 32] >> token % 32 & 1) == 0)
    return false;
  for (TokenId other = 0; other < kVocabulary; ++other) {
    if (!constraint->rule(reply, other)) return true;
  }
  return false;
}

// The rules apply in vLLM's order.
float adjusted(const Request& request, const std::vector<TokenId>& reply, TokenId token, float logit) {
  if (is_banned(request, reply, token)) return -INFINITY;
  for (const auto& [biased, bias] : request.logit_bias) logit += biased == token ? bias : 0;
  const auto [repetition, presence, frequency] = request.penalties;
  const auto count = static_cast<float>(std::count(reply.begin(), reply.end(), token));
  if (count > 0 || has(request.prompt, token)) logit = logit > 0 ? logit / repetition : logit * repetition;
  if (count > 0) logit -= frequency * count + presence;
  return is_discouraged(request, reply, token) ? logit - TokenConstraint::kDiscouragement : logit;
}

TokenId sample(Logits logits, const Batch& batch, const Batch::Output& output) {
  std::array<bool, kVocabulary> edited{};
  for (int i = 0; i < output.request.edit_count; ++i) {
    const LogitEdit& edit = batch.edits.at(output.first_edit + i);
    EXPECT_FALSE(std::exchange(edited.at(edit.token), true));
    const float biased = logits[edit.token] + edit.bias;
    logits[edit.token] = (biased > 0 ? biased / edit.repetition : biased * edit.repetition) - edit.penalty;
  }
  for (TokenId token = 0; token < kVocabulary && output.request.masked != 0; ++token) {
    if ((batch.masks.at(output.first_mask_word + token / 32) >> token % 32 & 1) == 0)
      logits[token] = -INFINITY;
  }
  EXPECT_FALSE(std::isinf(std::ranges::max(logits)));
  return best_of(logits);
}

SchedulerLimits for_fake_model(SchedulerLimits limits, bool draft_layer) {
  limits.draft_layer = draft_layer && limits.max_drafts > 0;
  limits.vocabulary_size = kVocabulary;
  return limits;
}

}  // namespace

// Like a real constraint, this one may leave any bits beyond the vocabulary, and anything at all if it allows
// every token.
bool FakeConstraint::fill_mask(std::span<std::uint32_t> mask) {
  std::ranges::fill(mask, ~0U);
  bool bans = false;
  for (TokenId token = 0; token < kVocabulary; ++token) {
    if (rule(reply, token)) continue;
    mask[token / 32] &= ~(1U << token % 32);
    bans = true;
  }
  if (!bans) mask[0] = 0;
  return bans;
}

bool FakeConstraint::accept(TokenId token) {
  if (!rule(reply, token)) return false;
  reply.push_back(token);
  return true;
}

Reply solo(const Request& request) {
  Reply reply;
  std::vector<TokenId> context = request.prompt;
  for (std::size_t next = 1; request.prompt_logprobs && next < context.size(); ++next) {
    reply.prompt_scores.emplace_back(context[next], score_of(std::span(context).first(next)));
  }
  while (std::ssize(reply.tokens) < request.max_tokens && !reply.finish) {
    Logits logits = logits_of(context, request.seed.value_or(0));
    for (TokenId token = 0; token < kVocabulary; ++token)
      logits[token] = adjusted(request, reply.tokens, token, logits[token]);
    if (std::isinf(std::ranges::max(logits))) {
      reply.finish = FinishReason::Unsatisfiable;
      if (reply.tokens.empty()) reply.prompt_scores.clear();  // They come with the first token.
      break;
    }
    const TokenId best = forced_token(request, reply.tokens).value_or(best_of(logits));
    context.push_back(best);
    reply.tokens.push_back(best);
    if (has(request.stop_tokens, best)) reply.finish = FinishReason::Stop;
  }
  reply.finish = reply.finish.value_or(FinishReason::Length);
  return reply;
}

Request request_of(int prompt_length, int max_tokens, TokenId first) {
  Request request{.max_tokens = max_tokens};
  for (int i = 0; i < prompt_length; ++i) request.prompt.push_back((first + i) % kVocabulary);
  return request;
}

Simulation::Simulation(SchedulerLimits limits, bool draft_layer)
    : drafter_is_paused(limits.async_scheduling),
      limits_(for_fake_model(limits, draft_layer)),
      caches_(limits_),
      draft_slots_(std::size_t{kKvBlockSize} * limits.kv_blocks, -1),
      scheduler_(limits_, [this](std::shared_ptr<MaskJob> job) { mask_jobs_.push_back(std::move(job)); }) {}

void Simulation::swap_allocation_failures() {
  std::swap(allocations_until_failure, allocations_before_failure);
  std::swap(allocation_failures, failing_allocations);
}

void Simulation::build_masks() {
  swap_allocation_failures();
  std::erase_if(mask_jobs_, [&](const std::shared_ptr<MaskJob>& job) {
    const bool now = job->abandoned || !builds_masks || builds_masks(job->owner());
    if (now) job->run();
    late_masks += now ? 0 : 1;
    return now;
  });
  swap_allocation_failures();
}

// Plans a batch and runs the backbone. Placeholders take the results of the last step.
bool Simulation::launch(bool small) {
  swap_allocation_failures();
  const Batch* const small_batch = small ? scheduler_.next_small_batch() : nullptr;
  const Batch& planned = small_batch != nullptr ? *small_batch : scheduler_.next_batch();
  swap_allocation_failures();
  if (planned.tokens.empty()) return false;
  small_steps += small_batch != nullptr ? 1 : 0;
  rows += planned.next_row();
  placeholders += static_cast<int>(planned.placeholders.size());
  check_limits(planned, std::ssize(planned.block_tables) == scheduler_.running());

  launched_ = planned;
  for (const auto& [row, output] : launched_.placeholders)
    launched_.tokens.at(row).id = results_.at(output).token;
  caches_.run(launched_);
  contexts_.clear();
  for (const Batch::Output& output : launched_.outputs) {
    const Batch::Token& token = launched_.tokens.at(output.row);
    contexts_.push_back(caches_.context_of(launched_, token));
    EXPECT_TRUE(output.request.given_token >= 0 || output.request.seed < first_fresh_seed_ ||
                caches_.is_fresh(launched_, token));
  }
  return true;
}

void Simulation::run_lm_head(const Batch& batch) {
  results_.clear();
  for (const Batch::Output& output : batch.outputs) {
    const std::vector<TokenId>& context = contexts_.at(results_.size());
    if (poison && has(context, *poison)) {
      results_.push_back(SampledToken::failure());
    } else if (output.request.given_token >= 0) {
      results_.push_back({.token = output.request.given_token, .rank = score_of(context), .top_count = 1});
    } else {
      EXPECT_EQ(output.request.position, std::ssize(context));
      results_.push_back({.token = sample(logits_of(context, output.request.seed), batch, output)});
    }
  }
}

bool Simulation::run_ahead(bool small) {
  if (!drafter_is_paused || !scheduler_.can_run_ahead()) return false;
  swap_allocation_failures();
  const std::span<const DraftJob> jobs = scheduler_.close_step();
  swap_allocation_failures();
  run_draft_layer(jobs);
  const std::int64_t preemptions = scheduler_.stats().preemptions;
  steps_ahead += launch(small) ? 1 : 0;
  EXPECT_EQ(scheduler_.stats().preemptions, preemptions);
  return true;
}

const Batch& Simulation::step(bool small) {
  const Batch& batch = scheduler_.batch();
  build_masks();
  const bool masks_are_pending = !mask_jobs_.empty();
  const bool has_rows = scheduler_.has_open_step() || launch(small);
  build_masks();
  if (!has_rows) {
    EXPECT_TRUE(masks_are_pending);
    return batch;
  }
  swap_allocation_failures();
  scheduler_.apply_masks();
  swap_allocation_failures();
  run_lm_head(batch);
  const bool ran_ahead = run_ahead(small);

  swap_allocation_failures();
  const auto [updates, draft_jobs] = scheduler_.commit(results_);
  swap_allocation_failures();
  for (const RequestUpdate& update : updates) record(update);
  if (scheduler_.idle()) {
    EXPECT_EQ(scheduler_.stats().cache_usage(), 0);
  }
  if (!ran_ahead) draft(draft_jobs);
  swap_allocation_failures();
  scheduler_.finish_step();
  swap_allocation_failures();
  return batch;
}

void Simulation::reset_prefix_cache(std::uint64_t next_seed) {
  scheduler_.reset_prefix_cache();
  caches_.note_reset();
  first_fresh_seed_ = next_seed;
  EXPECT_EQ(scheduler_.kv_blocks().evictable(), 0);
}

int Simulation::run_to_end() {
  int steps = 0;
  for (; !scheduler_.idle() && steps < 10'000; ++steps) step();
  EXPECT_TRUE(scheduler_.idle());
  return steps;
}

int Simulation::serve(const Request& request) {
  scheduler_.add(++served_, request);
  run_to_end();
  EXPECT_EQ(replies[served_], solo(request));
  return cached_tokens[served_];
}

void Simulation::draft(std::span<const DraftJob> jobs) {
  if (limits_.draft_layer) run_draft_layer(jobs);
  for (const DraftJob& job : jobs) {
    EXPECT_TRUE(job.drafts->empty());
    EXPECT_LE(job.wanted, limits_.max_drafts);
    if (job.wanted == 0 || !guess || drafter_is_paused) continue;
    EXPECT_EQ(job.end + 1, std::ssize(job.tokens));
    const std::vector<TokenId> drafts = guess(job);
    job.drafts->assign(drafts.begin(),
                       drafts.begin() + std::min<std::ptrdiff_t>(std::ssize(drafts), job.wanted));
  }
}

void Simulation::run_draft_layer(std::span<const DraftJob> jobs) {
  const auto end_of = [](const DraftJob& job) {
    return job.pending_output ? job.end : std::min(job.end, static_cast<int>(job.tokens.size()) - 1);
  };
  const auto token_after = [this](const DraftJob& job, int at) {
    return at + 1 < std::ssize(job.tokens) ? job.tokens[at + 1]
                                           : results_.at(job.pending_output.value()).token;
  };
  for (const DraftJob& job : jobs) {
    for (int at = job.first; at < end_of(job); ++at) {
      EXPECT_EQ(launched_.tokens.at(job.first_row + at - job.first).slot, slot_of(job.tables.full, at));
      draft_slots_.at(slot_of(job.tables.full, at)) = token_after(job, at);
    }
    if (limits_.window > 0) {
      EXPECT_GE(std::ssize(job.tables.window), kv_blocks_for(job.end + job.wanted));
    }
    for (int later = 0; later < job.wanted - 1; ++later)
      draft_slots_.at(slot_of(job.tables.full, job.end + later)) = -1;
  }
  for (const DraftJob& job : jobs) {
    int right = 0;
    while (right < end_of(job) && draft_slots_[slot_of(job.tables.full, right)] == token_after(job, right))
      ++right;
    EXPECT_EQ(right, end_of(job));
  }
}

void Simulation::check_limits(const Batch& batch, bool has_all_running) const {
  EXPECT_LE(std::ssize(batch.tokens), limits_.max_step_tokens);
  EXPECT_LE(std::ssize(batch.block_tables), limits_.max_sequences);
  std::set<int> held;
  std::set<int> table_rows;
  for (const BlockTables& tables : batch.block_tables) {
    EXPECT_TRUE(tables.row >= 0 && tables.row < limits_.max_sequences &&
                table_rows.insert(tables.row).second);
    for (const KvBlockId kv_block : tables.full)
      EXPECT_TRUE(held.insert(kv_block).second || limits_.prefix_caching) << kv_block;
  }
  if (has_all_running) {
    EXPECT_EQ(std::ssize(held), scheduler_.kv_blocks().used());
  }
  EXPECT_LE(scheduler_.kv_blocks().used() + scheduler_.kv_blocks().evictable(), limits_.kv_blocks);
  std::set<int> written;
  for (const Batch::Token& token : batch.tokens) EXPECT_TRUE(written.insert(token.slot).second);
  EXPECT_TRUE(std::ranges::is_sorted(
      batch.tokens, {}, [](const Batch::Token& token) { return std::pair(token.sequence, token.position); }));
}

void Simulation::record(const RequestUpdate& update) {
  const RequestId id = update.id;
  Reply& reply = replies[id];
  EXPECT_FALSE(reply.finish);
  EXPECT_TRUE(update.scheduled);
  EXPECT_EQ(cached_tokens.try_emplace(id, update.cached_tokens).first->second, update.cached_tokens);
  EXPECT_TRUE(update.prompt_logprobs.empty() || reply == Reply{});
  EXPECT_EQ(update.error.empty(), !is_failure(update.finish.value_or(FinishReason::Stop)));
  for (const ScoredToken& score : update.prompt_logprobs)
    reply.prompt_scores.emplace_back(score.token, score.rank);
  for (const ScoredToken& sampled : update.tokens) reply.tokens.push_back(sampled.token);
  reply.finish = update.finish;
}

}  // namespace moesaic::test
