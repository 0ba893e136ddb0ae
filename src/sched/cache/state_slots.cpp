#include "sched/cache/state_slots.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace moesaic {
namespace {

// A long sequence gets up to this many evenly spaced snapshots, which are at least this far apart. They bound
// what is computed again if a later request changes something in the middle.
constexpr int kSpacedSnapshots = 4;
constexpr int kMinSpacingBlocks = 2048 / kKvBlockSize;
// An earlier snapshot saves too little to be worth evicting a later one for.
constexpr int kMinLastingPosition = 128;
// A running sequence needs a slot for its state, one for the end of its prompt, and one to follow its reply.
constexpr int kSlotsToFollowReplies = 3;

}  // namespace

int StateSlots::longest_prefix(std::span<const PrefixId> prefixes) const {
  int boundary = static_cast<int>(prefixes.size());
  while (boundary > 0 && !pool_.find(key_of(prefixes[boundary - 1]))) --boundary;
  return boundary;
}

void StateSlots::take_prefix(SequenceCache& cache) {
  refresh_earlier_snapshots(cache.prefixes);
  cache.state.source = pool_.find(key_of(cache.prefixes.back()))->kv_block;
  cache.state.position = cache.resumed * kKvBlockSize;
  cache.state.boundary = cache.resumed;
  pool_.retain(cache.state.source);
}

// An agent adds snapshots with every tool call, and may then go back many calls, when its template drops
// their reasoning. So a hit also counts for a few earlier snapshots, whose gaps grow with their distance from
// the end. Going back then costs a small multiple of the tokens that have to be computed anyway.
void StateSlots::refresh_earlier_snapshots(std::span<const PrefixId> prefixes) {
  const int end = static_cast<int>(prefixes.size());
  int kept = end;
  for (int boundary = longest_prefix(prefixes.first(end - 1)); boundary > 0;) {
    const int earlier = longest_prefix(prefixes.first(boundary - 1));
    if (kept - earlier > std::max(kMinSpacingBlocks, 2 * (end - kept))) {
      const StateSlotId snapshot = pool_.find(key_of(prefixes[boundary - 1]))->kv_block;
      pool_.retain(snapshot);
      pool_.release(snapshot);
      kept = boundary;
    }
    boundary = earlier;
  }
}

bool StateSlots::reserve(SequenceCache& cache) {
  if (cache.state.slot != kNoStateSlot) return true;
  if (pool_.available() == 0) return false;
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
  plan_snapshots(cache, end, length);
  std::ranges::sort(std::span(update.stores).first(update.store_count), {}, &StateUpdate::Store::after);
  update.stores[update.store_count++] = {end - state.position, state.slot};
  return update;
}

// Each step also takes a snapshot at its last boundary, in place of the last step's. That one serves the
// sequence itself after a pre-emption, and the next turn after the reply.
void StateSlots::plan_snapshots(SequenceCache& cache, int end_position, int length) {
  SequenceCache::State& state = cache.state;
  const int first = std::max(state.boundary + 1, kv_blocks_for(state.position));
  const int last = std::min(end_position / kKvBlockSize, static_cast<int>(cache.prefixes.size()));
  if (first > last) return;
  state.boundary = last;
  pool_.discard(key_of(std::exchange(state.latest, 0)));

  const auto blocks = static_cast<unsigned>(kv_blocks_for(length));
  const int spacing = std::max(kMinSpacingBlocks, static_cast<int>(std::bit_ceil(blocks)) / kSpacedSnapshots);
  const std::array lasting{cache.prompt_end, cache.fork, last / spacing * spacing};
  static_assert(lasting.size() + 2 <= StateUpdate::kMaxStores);
  for (const int boundary : lasting) {
    if (boundary >= first && boundary <= last) add_snapshot(cache, boundary);
  }
  if (running_ * kSlotsToFollowReplies <= pool_.total() && add_snapshot(cache, last))
    state.latest = cache.prefixes[last - 1];
}

// Returns false if the snapshot exists already, or there is no room for it.
bool StateSlots::add_snapshot(SequenceCache& cache, int boundary) {
  const KvBlockKey key = key_of(cache.prefixes[boundary - 1]);
  if (pool_.available() == 0 || pool_.find(key)) return false;
  const StateSlotId snapshot = pool_.allocate();
  try {
    pool_.add_to_cache(key, snapshot);
  } catch (const std::bad_alloc&) {
    pool_.release(snapshot);
    return false;
  }
  unwritten_[snapshot] = true;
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
  for (const auto& [after, snapshot] : stores.first(stores.size() - 1)) {
    unwritten_[snapshot] = false;
    pool_.release(snapshot, state.position + after < kMinLastingPosition ? Eviction::First : Eviction::Last);
  }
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

}  // namespace moesaic
