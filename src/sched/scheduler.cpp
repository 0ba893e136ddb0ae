#include "sched/scheduler.h"

#include <algorithm>

namespace moesaic {

Scheduler::Scheduler(const SchedulerLimits& limits, Drafter* drafter)
    : limits_(limits),
      drafter_(drafter),
      pages_depend_on_next_token_(drafter != nullptr && drafter->writes_pages()),
      pool_(limits.pages) {
  totals_.accepted_by_position.resize(limits.max_drafts);
}

void Scheduler::add(RequestId id, Request request) {
  const Rank rank{limits_.by_priority ? request.priority : 0, ++arrivals_};
  waiting_.try_emplace(rank, id, std::move(request), limits_.vocabulary_size);
  ranks_[id] = rank;
}

std::optional<RequestUpdate> Scheduler::remove(RequestId id) {
  const auto entry = ranks_.extract(id);
  if (entry.empty()) return std::nullopt;
  const Rank rank = entry.mapped();
  const auto node = (running_.contains(rank) ? running_ : waiting_).extract(rank);
  node.mapped().release(pool_);
  return node.mapped().empty_update();
}

const Batch& Scheduler::next_batch() {
  batch_.clear();
  stepping_.clear();
  // Pages come first, so that drafts can never push a sequence out.
  const bool room_for_more = reserve_pages();

  // Every running sequence gets at least one row.
  int later = running();
  for (auto& [rank, sequence] : running_) schedule(sequence, budget() - --later);

  while (room_for_more && !waiting_.empty() && budget() > 0 && running() < limits_.max_sequences &&
         admit(waiting_.begin()->second)) {
    schedule(running_.insert(waiting_.extract(waiting_.begin())).position->second, budget());
  }
  return batch_;
}

// Returns false if a sequence had to give way.
bool Scheduler::reserve_pages() {
  const std::int64_t preemptions_before = totals_.preemptions;
  for (auto next = running_.begin(); next != running_.end();) {
    if (next->second.reserve(pool_)) {
      ++next;
      continue;
    }
    const auto last = std::prev(running_.end());
    if (next == last) ++next;
    last->second.release(pool_);
    waiting_.insert(running_.extract(last));
    ++totals_.preemptions;
  }
  return totals_.preemptions == preemptions_before;
}

bool Scheduler::admit(Sequence& sequence) {
  if (limits_.prefix_caching) sequence.share_prefix(pool_, pages_depend_on_next_token_);
  const bool fits = limits_.chunked_prefill || next_chunk(sequence) <= budget();
  if (!fits || !sequence.reserve(pool_)) {
    sequence.release(pool_);
    return false;
  }
  if (sequence.start() && limits_.prefix_caching && sequence.reads_prefix_cache()) {
    totals_.prefix_queries += sequence.length();
    totals_.prefix_hits += sequence.computed();
  }
  return true;
}

int Scheduler::next_chunk(const Sequence& sequence) const {
  const int rest = sequence.length() - sequence.computed();
  return limits_.max_chunk_tokens > 0 ? std::min(rest, limits_.max_chunk_tokens) : rest;
}

void Scheduler::schedule(Sequence& sequence, int rows) {
  const int tokens = std::min(next_chunk(sequence), rows);
  sequence.add_rows(batch_, pool_, tokens, rows - tokens);
  stepping_.push_back(&sequence);
  // A layer stores all rows of a step before any attends, so the pages can be shared within this step.
  publish(sequence);
}

void Scheduler::publish(Sequence& sequence) {
  if (limits_.prefix_caching) sequence.publish_prefix(pool_, pages_depend_on_next_token_);
}

std::vector<std::pair<RequestId, RequestUpdate>> Scheduler::commit(std::span<const SampledToken> results) {
  ++totals_.steps;
  std::vector<std::pair<RequestId, RequestUpdate>> updates;
  draft_jobs_.clear();
  for (Sequence* sequence : stepping_) {
    Verdict verdict;
    RequestUpdate update = sequence->advance(results, verdict);
    count(verdict);
    publish(*sequence);
    // One that has ended wants no drafts, but the drafter must still complete its pages.
    if (drafter_ != nullptr)
      draft_jobs_.push_back(sequence->draft_job(pool_, update.finish ? 0 : limits_.max_drafts));
    if (update.finish || !update.tokens.empty()) updates.emplace_back(sequence->id(), std::move(update));
  }
  if (drafter_ != nullptr) drafter_->draft(draft_jobs_);

  for (Sequence* sequence : stepping_) sequence->trim(pool_);
  for (const auto& [id, update] : updates) {
    if (update.finish) remove(id);
  }
  return updates;
}

void Scheduler::count(const Verdict& verdict) {
  if (verdict.drafts > 0) ++totals_.drafts;
  totals_.draft_tokens += verdict.drafts;
  for (int position = 0; position < verdict.accepted; ++position) ++totals_.accepted_by_position[position];
}

}  // namespace moesaic
