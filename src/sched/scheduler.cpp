#include "sched/scheduler.h"

#include <algorithm>

namespace moesaic {

void Scheduler::add(RequestId id, Request request) {
  std::vector<TokenId> tokens = request.prompt;
  index_[id] =
      waiting_.insert(waiting_.end(), {.id = id, .request = std::move(request), .tokens = std::move(tokens)});
}

bool Scheduler::remove(RequestId id) {
  const auto entry = index_.extract(id);
  if (entry.empty()) return false;
  const auto sequence = entry.mapped();
  pool_.resize(sequence->pages, 0);
  (sequence->running ? running_ : waiting_).erase(sequence);
  return true;
}

void Scheduler::propose(RequestId id, std::vector<TokenId> drafts) {
  index_.at(id)->drafts = std::move(drafts);
}

const Batch& Scheduler::next_batch() {
  batch_.tokens.clear();
  batch_.page_tables.clear();
  batch_.outputs.clear();

  // Pages come first, oldest sequence first, so that drafts can never push a sequence out.
  const std::int64_t preemptions_before = preemptions_;
  for (auto sequence = running_.begin(); sequence != running_.end();) {
    if (pool_.resize(sequence->pages, sequence->length())) {
      ++sequence;
      continue;
    }
    const bool is_newest = std::next(sequence) == running_.end();
    preempt_newest();
    if (is_newest) break;
  }

  // Every running sequence gets at least one token. Only the newest can be within its prompt, since none is
  // admitted until the older ones have had their fill.
  int later = running();
  for (Sequence& sequence : running_) schedule(sequence, budget() - --later);

  while (preemptions_ == preemptions_before && !waiting_.empty() && budget() > 0 &&
         running() < limits_.max_sequences &&
         pool_.resize(waiting_.front().pages, waiting_.front().length())) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    running_.back().running = true;
    schedule(running_.back(), budget());
  }
  return batch_;
}

void Scheduler::preempt_newest() {
  Sequence& sequence = running_.back();
  pool_.resize(sequence.pages, 0);
  sequence.cached = 0;
  sequence.running = false;
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++preemptions_;
}

void Scheduler::schedule(Sequence& sequence, int spare_tokens) {
  const Request& request = sequence.request;
  const int length = sequence.length();
  sequence.step_tokens = std::min(length - sequence.cached, spare_tokens);
  sequence.step_scores = sequence.step_samples = 0;

  const int room_for_drafts =
      std::max(0, std::min(spare_tokens - sequence.step_tokens, sequence.tokens_left() - 1));
  int drafts = std::min(static_cast<int>(sequence.drafts.size()), room_for_drafts);
  if (!pool_.resize(sequence.pages, length + drafts)) drafts = 0;
  sequence.drafts.resize(drafts);

  const auto index = static_cast<std::int32_t>(batch_.page_tables.size());
  batch_.page_tables.emplace_back(sequence.pages);
  for (int position = sequence.cached; position < sequence.cached + sequence.step_tokens + drafts;
       ++position) {
    const auto row = static_cast<std::int32_t>(batch_.tokens.size());
    const TokenId token = position < length ? sequence.tokens[position] : sequence.drafts[position - length];
    const int slot = sequence.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
    batch_.tokens.push_back({token, position, index, slot});

    const int next = position + 1;
    if (next >= length && sequence.tokens_left() > 0) {
      batch_.outputs.push_back(
          {row, {request.sampling, request.seed.value_or(0), next, -1, request.logprobs.value_or(-1)}});
      ++sequence.step_samples;
    } else if (request.prompt_logprobs && next < sequence.prompt_length() && position >= sequence.scored) {
      batch_.outputs.push_back(
          {row, {.given_token = sequence.tokens[next], .top_logprobs = *request.prompt_logprobs}});
      ++sequence.step_scores;
    }
  }
}

std::vector<std::pair<RequestId, RequestUpdate>> Scheduler::commit(std::span<const SampledToken> results) {
  std::vector<std::pair<RequestId, RequestUpdate>> updates;
  for (Sequence& sequence : running_) {
    const std::size_t count = sequence.step_scores + sequence.step_samples;
    RequestUpdate update = advance(sequence, results.first(count));
    results = results.subspan(count);
    if (update.finish || !update.tokens.empty()) updates.emplace_back(sequence.id, std::move(update));
  }
  for (const auto& [id, update] : updates) {
    if (update.finish) remove(id);
  }
  return updates;
}

RequestUpdate Scheduler::advance(Sequence& sequence, std::span<const SampledToken> results) {
  const std::span<const SampledToken> scores = results.first(sequence.step_scores);
  sequence.prompt_logprobs.insert(sequence.prompt_logprobs.end(), scores.begin(), scores.end());
  sequence.scored += sequence.step_scores;
  sequence.cached += sequence.step_tokens;
  if (sequence.cached < sequence.length()) return {};

  RequestUpdate update{.prompt_logprobs = std::exchange(sequence.prompt_logprobs, {})};
  const std::vector<TokenId> drafts = std::exchange(sequence.drafts, {});
  for (const SampledToken& sampled : results.last(sequence.step_samples)) {
    const std::size_t draft = update.tokens.size();
    sequence.tokens.push_back(sampled.token);
    update.tokens.push_back(sampled);
    if (std::ranges::count(sequence.request.stop_tokens, sampled.token) > 0)
      update.finish = FinishReason::Stop;
    if (update.finish || draft == drafts.size() || drafts[draft] != sampled.token) break;
    ++sequence.cached;
  }
  if (!update.finish && sequence.tokens_left() == 0) update.finish = FinishReason::Length;
  pool_.resize(sequence.pages, sequence.cached);
  return update;
}

}  // namespace moesaic
