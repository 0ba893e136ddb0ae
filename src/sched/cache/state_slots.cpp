#include "sched/cache/state_slots.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace moesaic {
namespace {

// A long prompt gets up to this many evenly spaced snapshots, which are at least this far apart. They bound
// what is computed again if a later request changes something in the middle.
constexpr int kSpacedSnapshots = 4;
constexpr int kMinSpacingBlocks = 2048 / kKvBlockSize;
// A snapshot that saves less than this is not worth the place of another.
constexpr int kMinSavedBlocks = 128 / kKvBlockSize;
// A new sequence needs a slot for its state and one for its anchor, which ordinary snapshots leave it.
constexpr int kSlotsToAdmit = 2;

}  // namespace

StateSlots::StateSlots(const SchedulerLimits& limits)
    : pool_(limits.state_slots), snapshots_(limits.state_slots) {
  protected_.reserve(limits.state_slots);
}

std::optional<StateSlotId> StateSlots::find(PrefixId prefix) const {
  const auto found = pool_.find(key_of(prefix));
  return found ? std::optional(found->kv_block) : std::nullopt;
}

int StateSlots::longest_prefix(std::span<const PrefixId> prefixes) const {
  int boundary = static_cast<int>(prefixes.size());
  while (boundary > 0 && !find(prefixes[boundary - 1])) --boundary;
  return boundary;
}

void StateSlots::take_prefix(SequenceCache& cache) {
  refresh_path(cache);
  cache.state.source = *find(cache.prefixes.back());
  cache.state.position = cache.resumed_boundary * kKvBlockSize;
  cache.state.last_boundary = cache.resumed_boundary;
  pool_.retain(cache.state.source);
}

void StateSlots::refresh(PrefixId prefix) {
  const std::optional<StateSlotId> snapshot = find(prefix);
  if (!snapshot) return;
  pool_.touch(*snapshot);
  if (const auto place = std::ranges::find(protected_, *snapshot); place != protected_.end())
    std::rotate(place, place + 1, protected_.end());
}

// Finds the conversation's anchor, and counts a hit for the snapshots that it may need again. An agent may go
// back over many tool calls, when its template drops their reasoning. So a few earlier snapshots count too,
// whose gaps grow with their distance from the end. Going back then costs a small multiple of the tokens that
// have to be computed anyway.
void StateSlots::refresh_path(SequenceCache& cache) {
  const std::span<const PrefixId> prefixes = cache.prefixes;
  const int end = cache.resumed_boundary;
  for (int boundary = end, kept = end; boundary > 0;) {
    const PrefixId prefix = prefixes[boundary - 1];
    const int earlier = longest_prefix(prefixes.first(boundary - 1));
    if (cache.state.anchor == 0 && snapshots_[*find(prefix)].role == Role::Anchor)
      cache.state.anchor = prefix;
    if (boundary == end || kept - earlier > std::max(kMinSpacingBlocks, 2 * (end - kept))) {
      refresh(prefix);
      kept = boundary;
    }
    boundary = earlier;
  }
  refresh(cache.state.anchor);
}

void StateSlots::unprotect(StateSlotId snapshot) {
  if (std::erase(protected_, snapshot) == 0) return;
  snapshots_[snapshot].role = Role::Ordinary;
  pool_.release(snapshot);
}

bool StateSlots::make_room() {
  while (pool_.available() == 0 && !protected_.empty()) unprotect(protected_.front());
  return pool_.available() > 0;
}

// A new sequence waits for the slots that the current step will leave, since it might otherwise evict the
// anchor of a request that is right behind it.
bool StateSlots::reserve(SequenceCache& cache) {
  if (cache.state.slot != kNoStateSlot) return true;
  if ((pool_.available() < kSlotsToAdmit && yielding_ > 0) || !make_room()) return false;
  cache.state.slot = pool_.allocate();
  ++running_;
  return true;
}

StateUpdate StateSlots::schedule(SequenceCache& cache, const StepRows& rows, int length) {
  SequenceCache::State& state = cache.state;
  StateUpdate& update = state.scheduled = {.source = state.source,
                                           .replayed = rows.first_position - state.position,
                                           .log = state.log,
                                           .first_row = rows.first_row,
                                           .rows = rows.count};
  const int end = rows.first_position + rows.certain;
  const int first_boundary = state.last_boundary + 1;
  plan_snapshots(cache, end, length);
  // Only a step that passes the prompt's boundary counts. Replies and long prompts keep taking snapshots, and
  // a wait for all of those might never end.
  const bool passes_prompt =
      first_boundary <= cache.prompt_boundary && cache.prompt_boundary <= state.last_boundary;
  state.yields = passes_prompt && (state.old_anchor != 0 || update.store_count > 1);
  yielding_ += state.yields ? 1 : 0;
  std::ranges::sort(std::span(update.stores).first(update.store_count), {}, &StateUpdate::Store::after);
  update.stores[update.store_count++] = {end - state.position, state.slot};
  return update;
}

// While slots are plentiful, each step also takes a rolling snapshot at its last boundary, in place of the
// last step's. That one serves the next turn after the reply.
void StateSlots::plan_snapshots(SequenceCache& cache, int end_position, int length) {
  static_assert(StateUpdate::kMaxStores >= 5, "a step may store four snapshots and the state itself");
  SequenceCache::State& state = cache.state;
  const int first = std::max(state.last_boundary + 1, kv_blocks_for(state.position));
  const int last = std::min(end_position / kKvBlockSize, static_cast<int>(cache.prefixes.size()));
  if (first > last) return;
  state.last_boundary = last;
  refresh(state.anchor);
  pool_.discard(key_of(std::exchange(state.rolling, 0)));
  const auto add = [&](int boundary, Role role) {
    return boundary >= first && boundary <= last && add_snapshot(cache, boundary, role);
  };

  // A match that goes on far beyond an anchor ends in that conversation's own reply, which no other shares.
  const bool from_anchor =
      cache.resumed_boundary > 0 && state.anchor == cache.prefixes[cache.resumed_boundary - 1];
  if (!from_anchor && cache.fork_boundary - cache.resumed_boundary >= kMinSavedBlocks)
    add(cache.fork_boundary, Role::Fork);
  if (cache.prompt_boundary < kMinSavedBlocks) {
    add(cache.prompt_boundary, Role::Ordinary);
  } else if (add(cache.prompt_boundary, Role::Anchor)) {
    state.old_anchor = std::exchange(state.anchor, cache.prefixes[cache.prompt_boundary - 1]);
  }
  if (running_ * kSlotsPerSequence > total()) return;

  const auto blocks = static_cast<unsigned>(kv_blocks_for(length));
  const int spacing = std::max(kMinSpacingBlocks, static_cast<int>(std::bit_ceil(blocks)) / kSpacedSnapshots);
  add(last / spacing * spacing, Role::Ordinary);
  if (add(last, Role::Ordinary)) state.rolling = cache.prefixes[last - 1];
}

// Returns false if the snapshot exists already, or there is no room for it.
bool StateSlots::add_snapshot(SequenceCache& cache, int boundary, Role role) {
  const PrefixId prefix = cache.prefixes[boundary - 1];
  const int spare = std::min(kSlotsToAdmit, total() / 4);
  if (find(prefix) || !(role == Role::Ordinary ? pool_.available() > spare : make_room())) return false;
  const StateSlotId snapshot = pool_.allocate();
  try {
    pool_.add_to_cache(key_of(prefix), snapshot);
  } catch (const std::bad_alloc&) {
    pool_.release(snapshot);
    return false;
  }
  snapshots_[snapshot] = {role, true};
  if (role != Role::Ordinary) {
    pool_.retain(snapshot);
    protected_.push_back(snapshot);
  }
  StateUpdate& update = cache.state.scheduled;
  update.stores[update.store_count++] = {boundary * kKvBlockSize - cache.state.position, snapshot};
  return true;
}

void StateSlots::commit(SequenceCache& cache) {
  SequenceCache::State& state = cache.state;
  const std::span stores =
      std::span(state.scheduled.stores).first(std::exchange(state.scheduled.store_count, 0));
  if (stores.empty()) return;
  if (state.source != kNoStateSlot && state.source != state.slot) pool_.release(state.source);
  yielding_ -= state.yields ? 1 : 0;
  if (const std::optional<StateSlotId> old_anchor = find(std::exchange(state.old_anchor, 0)))
    unprotect(*old_anchor);
  for (const auto& [after, snapshot] : stores.first(stores.size() - 1)) {
    snapshots_[snapshot].unwritten = false;
    const bool saves_little = state.position + after < kMinSavedBlocks * kKvBlockSize;
    pool_.release(snapshot, saves_little ? Eviction::First : Eviction::Last);
  }
  // Finished conversations would otherwise come to fill every slot.
  while (std::ssize(protected_) > total() - total() / 4) unprotect(protected_.front());
  state.source = state.slot;
  state.position += stores.back().after;
  state.log ^= 1;
}

void StateSlots::release(SequenceCache& cache) {
  commit(cache);
  const SequenceCache::State& state = cache.state;
  if (state.source != kNoStateSlot && state.source != state.slot) pool_.release(state.source);
  if (state.slot == kNoStateSlot) return;
  pool_.release(state.slot);
  --running_;
}

void StateSlots::reset_prefix_cache() {
  pool_.release(protected_);
  protected_.clear();
  pool_.reset_prefix_cache();
}

}  // namespace moesaic
