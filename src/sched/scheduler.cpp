#include "sched/scheduler.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/threads/step_progress.h"

namespace moesaic {
namespace {

// Short prompts may take 1/kShortPromptDivisor of a step that longer ones would fill.
constexpr int kShortPromptDivisor = 8;
// A small batch has at most one sequence for this many rows of the batch before it.
constexpr int kRowsPerSmallSequence = 16;
// These bound the time that a step spends on a long queue.
constexpr std::size_t kMaxGroupsConsidered = 1024;
constexpr std::size_t kMaxGroupsThatPass = 64;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits, MaskBuilder builder)
    : limits_(limits), mask_builder_(std::move(builder)), caches_(limits) {
  // These lists never grow in a step, where a failed allocation could not be blamed on one request.
  batch_.reserve(limits.max_step_tokens, limits.max_sequences);
  scheduled_sequences_.reserve(limits.max_sequences);
  closed_sequences_.reserve(limits.max_sequences);
  for (int row = limits.max_sequences - 1; row >= 0; --row) free_table_rows_.push_back(row);
  candidates_.reserve(kMaxGroupsConsidered);
  short_prompts_.reserve(limits.max_sequences);
  updates_.reserve(limits.max_sequences);
  draft_jobs_.reserve(limits.max_sequences);
  retired_.reserve(limits.max_sequences);
}

void Scheduler::add(RequestId id, Request request) { queue_.add(id, std::move(request), limits_); }

std::optional<RequestUpdate> Scheduler::remove(RequestId id) {
  Sequence* const sequence = queue_.find(id);
  if (sequence == nullptr) return std::nullopt;
  sequence->release(caches_);
  RequestUpdate last = sequence->empty_update();
  take_out(*sequence);
  return last;
}

FairQueue::Sequences::node_type Scheduler::take_out(Sequence& sequence) {
  sequence.abandon_masks(mask_builder_);
  std::erase(scheduled_sequences_, &sequence);
  std::erase(closed_sequences_, &sequence);
  if (queue_.is_running(sequence)) free_table_rows_.push_back(sequence.table_row());
  return queue_.remove(sequence.id());
}

void Scheduler::reset_prefix_cache() {
  caches_.reset_prefix_cache();
  for (auto& [key, sequence] : queue_.running()) sequence.stop_publishing();
}

// Returns false if the batch has to wait for the closed step's results.
bool Scheduler::begin_batch() {
  batch_.clear();
  scheduled_sequences_.clear();
  short_prompts_.clear();
  for (auto& [key, sequence] : queue_.running()) sequence.poll_masks();
  return !is_ahead() || !might_preempt();
}

// The closed step may end sequences, and so save a pre-emption. If the first sequence in line has no victim,
// no later one has.
bool Scheduler::might_preempt() {
  const auto reserves = [this](auto& entry) { return entry.second.reserve(caches_); };
  const Sequence* const next = queue_.next();
  return !std::ranges::all_of(queue_.running(), reserves) ||
         (next != nullptr && queue_.victim_for(*next) != nullptr);
}

const Batch& Scheduler::next_batch() {
  if (!begin_batch()) return batch_;
  // The caches are reserved first, so that drafts can never pre-empt a sequence.
  const bool room_for_more = reserve_caches();
  if (room_for_more) prepare_admissions(false);

  // Every running sequence gets at least one row, unless it sits out.
  int later = running();
  const int held = room_for_more ? rows_held_for_prompt() : 0;
  for (Sequence* sequence : short_prompts_) schedule(*sequence, token_budget() - --later);
  for (auto& [key, sequence] : queue_.running()) {
    if (std::ranges::count(short_prompts_, &sequence) > 0) continue;
    --later;
    if (!sequence.sits_out()) schedule(sequence, token_budget() - later, held);
  }

  if (room_for_more) admit_waiting();
  large_batch_rows_ = batch_.next_row();
  return batch_;
}

// Without chunked prefill, the next prompt needs all its rows in one step.
int Scheduler::rows_held_for_prompt() {
  if (limits_.chunked_prefill || !limits_.adaptive_drafts || running() >= limits_.max_sequences) return 0;
  const Sequence* const next = queue_.next();
  return next != nullptr ? next_chunk(*next) : 0;
}

// A sequence that awaits a snapshot may do so for all of another's prefill, so other groups may pass it.
void Scheduler::admit_waiting() {
  const auto try_to_run = [this](Sequence* next) {
    if (next == nullptr || token_budget() == 0 || running() >= limits_.max_sequences)
      return Admission::NoRoom;
    const Admission admission = admit(*next);
    if (admission == Admission::Admitted) schedule(*next, token_budget());
    return admission;
  };
  Admission admission = Admission::Admitted;
  while (admission == Admission::Admitted) admission = try_to_run(queue_.next());
  if (admission == Admission::NoRoom) return;
  queue_.next_of_each_group(kMaxGroupsThatPass, candidates_);
  for (Sequence* sequence : std::span(candidates_).subspan(1)) {
    if (try_to_run(sequence) == Admission::NoRoom) return;
  }
}

const Batch* Scheduler::next_small_batch() {
  if (large_batch_rows_ < kRowsPerSmallSequence || !begin_batch()) return nullptr;
  if (reserve_caches()) prepare_admissions(true);
  const auto small = [&](const auto& entry) { return is_small(entry.second); };
  auto later = static_cast<int>(std::ranges::count_if(queue_.running(), small));
  if (later == 0 || later == running() || later * kRowsPerSmallSequence > large_batch_rows_) return nullptr;
  for (auto& [key, sequence] : queue_.running()) {
    if (is_small(sequence)) schedule(sequence, token_budget() - --later);
  }
  return &batch_;
}

bool Scheduler::is_small(const Sequence& sequence) const {
  return sequence.length() <= limits_.max_step_tokens / kShortPromptDivisor && !sequence.sits_out() &&
         queue_.runs_alone_and_first(sequence);
}

// Returns false if a sequence had to be pre-empted.
bool Scheduler::reserve_caches() {
  const std::int64_t preemptions_before = totals_.preemptions;
  for (auto next = queue_.running().begin(); next != queue_.running().end();) {
    if (next->second.reserve(caches_)) {
      ++next;
      continue;
    }
    Sequence& victim = queue_.next_victim();
    if (&next->second == &victim) ++next;
    preempt(victim);
  }
  return totals_.preemptions == preemptions_before;
}

void Scheduler::preempt(Sequence& sequence) {
  sequence.release(caches_);
  free_table_rows_.push_back(sequence.table_row());
  queue_.stop(sequence);
  ++totals_.preemptions;
}

// Makes room for the sequences whose turn comes in this step. Then admits the short prompts that
// would otherwise wait only for the tokens of others. The short prompts never take the room of a sequence
// that is due, so nothing starves.
void Scheduler::prepare_admissions(bool step_is_full) {
  if (queue_.next() == nullptr) return;
  std::int64_t tokens = step_is_full ? limits_.max_step_tokens : 0;
  for (const auto& [key, sequence] : queue_.running()) tokens += next_chunk(sequence);
  int short_tokens = limits_.chunked_prefill ? limits_.max_step_tokens / kShortPromptDivisor : 0;
  int due = 0;
  CacheDemand due_demand;
  queue_.next_of_each_group(kMaxGroupsConsidered, candidates_);
  for (Sequence* sequence : candidates_) {
    const bool is_due = due == 0 || tokens < limits_.max_step_tokens;
    tokens += next_chunk(*sequence);
    const bool goes_ahead = tokens > limits_.max_step_tokens && sequence->length() <= short_tokens &&
                            queue_.running_in_group_of(*sequence) == 0;
    if (!goes_ahead && !is_due) continue;
    const CacheDemand demand = due_demand + demand_of(*sequence, due_demand);
    if (!make_room(*sequence, due + 1, demand)) break;
    if (goes_ahead && admit(*sequence) == Admission::Admitted) {
      short_prompts_.push_back(sequence);
      short_tokens -= sequence->length();
    } else {
      ++due;
      due_demand = demand;
    }
  }
}

// Returns how much more of the caches would be in use if `waiting` ran. KV blocks that it would share with
// running sequences do not count, but looking for them takes time, so that is done only if it could save a
// pre-emption.
CacheDemand Scheduler::demand_of(Sequence& waiting, const CacheDemand& due) {
  CacheDemand demand = caches_.demand(waiting.length());
  if (!limits_.prefix_caching || caches_.has_room(due + demand) || !queue_.victim_for(waiting)) return demand;
  const int used = kv_blocks().used();
  if (waiting.take_cached_prefix(caches_))
    demand.kv_blocks -= waiting.computed() / kKvBlockSize - (kv_blocks().used() - used);
  waiting.release(caches_);
  return demand;
}

// Pre-empts victims for `waiting` until that many more sequences fit with their demand, and returns whether
// they do.
bool Scheduler::make_room(const Sequence& waiting, int sequences, const CacheDemand& demand) {
  while (running() + sequences > limits_.max_sequences || !caches_.has_room(demand)) {
    Sequence* const victim = queue_.victim_for(waiting);
    if (victim == nullptr) return false;
    preempt(*victim);
  }
  return true;
}

Scheduler::Admission Scheduler::admit(Sequence& sequence) {
  const bool ready = sequence.take_cached_prefix(caches_);
  const bool fits = limits_.chunked_prefill || next_chunk(sequence) <= token_budget();
  if (!ready || !fits || !sequence.reserve(caches_)) {
    sequence.release(caches_);
    return ready ? Admission::NoRoom : Admission::AwaitsSnapshot;
  }
  if (sequence.start() && limits_.prefix_caching && sequence.reads_prefix_cache()) {
    totals_.prefix_queries += sequence.length();
    totals_.prefix_hits += sequence.computed();
  }
  sequence.set_table_row(free_table_rows_.back());
  free_table_rows_.pop_back();
  queue_.start(sequence);
  return Admission::Admitted;
}

int Scheduler::next_chunk(const Sequence& sequence) const {
  const int remaining = sequence.length() - sequence.computed();
  return limits_.max_chunk_tokens > 0 ? std::min(remaining, limits_.max_chunk_tokens) : remaining;
}

void Scheduler::schedule(Sequence& sequence, int rows, int rows_held_from_drafts) {
  const int tokens = std::min(next_chunk(sequence), rows);
  sequence.request_masks(mask_builder_);
  sequence.add_rows(batch_, caches_, tokens, std::max(0, rows - tokens - rows_held_from_drafts));
  note_step_progress();
  scheduled_sequences_.push_back(&sequence);
}

bool Scheduler::lacks_masks() const {
  return std::ranges::any_of(scheduled_sequences_, &Sequence::lacks_masks);
}

bool Scheduler::expects_masks() const {
  return std::ranges::any_of(scheduled_sequences_, &Sequence::expects_masks);
}

bool Scheduler::only_lacks_masks() const {
  return waiting() == 0 && std::ranges::all_of(scheduled_sequences_, &Sequence::lacks_masks);
}

void Scheduler::apply_masks() {
  for (Sequence* sequence : scheduled_sequences_) {
    sequence->apply_rules(batch_);
    sequence->apply_masks(batch_);
    sequence->apply_forced_token(batch_);
  }
}

// A prompt's blocks enter the prefix cache as they are scheduled, but a draft layer completes them only after
// the backbone, and never if the request ends in between. So with such a layer, only decode runs ahead.
bool Scheduler::can_run_ahead() const {
  if (!limits_.async_scheduling || std::ranges::any_of(scheduled_sequences_, &Sequence::has_drafts))
    return false;
  if (!limits_.draft_layer) return true;
  const auto decodes = [](const auto& entry) { return entry.second.is_past_prefill(); };
  return (waiting() == 0 || running() == limits_.max_sequences) &&
         std::ranges::all_of(queue_.running(), decodes);
}

void Scheduler::close_sequences() {
  closed_sequences_.swap(scheduled_sequences_);
  for (Sequence* sequence : closed_sequences_) sequence->close_step();
}

std::span<const DraftJob> Scheduler::close_step() {
  close_sequences();
  draft_jobs_.clear();
  for (Sequence* sequence : closed_sequences_) {
    sequence->commit(caches_);
    if (limits_.draft_layer && sequence->has_advanced())
      draft_jobs_.push_back(sequence->draft_job(caches_, 0));
  }
  return draft_jobs_;
}

Scheduler::StepResult Scheduler::commit(std::span<const SampledToken> results) {
  if (!is_ahead()) close_sequences();
  ++totals_.steps;
  updates_.clear();
  draft_jobs_.clear();
  for (Sequence* sequence : closed_sequences_) {
    Acceptance acceptance;
    RequestUpdate update = sequence->advance(results, acceptance);
    note_step_progress();
    count(acceptance);
    sequence->publish(caches_);
    // A finished sequence wants no drafts, but a draft layer must still complete its KV blocks.
    if (limits_.max_drafts > 0 && sequence->has_advanced())
      draft_jobs_.push_back(sequence->draft_job(caches_, update.finish ? 0 : limits_.max_drafts));
    if (update.finish || !update.tokens.empty()) updates_.push_back(std::move(update));
  }
  for (const RequestUpdate& update : updates_) {
    if (update.finish) retire(*queue_.find(update.id));
  }
  return {updates_, draft_jobs_};
}

// The drafter can still use the released KV blocks, since none is handed out again before the next batch.
void Scheduler::retire(Sequence& sequence) {
  sequence.retire(caches_);
  retired_.push_back(take_out(sequence));
}

void Scheduler::finish_step() {
  for (Sequence* sequence : closed_sequences_) {
    sequence->commit(caches_);
    sequence->request_masks(mask_builder_);
  }
  closed_sequences_.clear();
  retired_.clear();
}

void Scheduler::count(const Acceptance& acceptance) {
  if (acceptance.drafts > 0) ++totals_.drafts;
  totals_.draft_tokens += acceptance.drafts;
  totals_.accepted_tokens += acceptance.accepted;
  for (int position = 0; position < acceptance.accepted; ++position) ++totals_.accepted_by_position[position];
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.running = running();
  stats.waiting = waiting();
  caches_.report(stats);
  return stats;
}

}  // namespace moesaic
