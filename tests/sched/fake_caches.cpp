#include "sched/fake_caches.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace moesaic::test {
namespace {

// Kernels run a step's updates in any order.
void expect_independent(std::span<const StateUpdate> updates) {
  std::set<StateSlotId> written;
  for (const StateUpdate& update : updates) {
    for (int store = 0; store < update.store_count; ++store)
      EXPECT_TRUE(written.insert(update.stores.at(store).slot).second);
  }
  for (const StateUpdate& update : updates)
    EXPECT_EQ(written.contains(update.source),
              update.source == update.stores.at(update.store_count - 1).slot);
}

}  // namespace

std::uint64_t mix(std::uint64_t hash, TokenId token) {
  hash = (hash + token + 1) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

std::uint64_t hash_of(std::span<const TokenId> context, std::uint64_t hash) {
  for (const TokenId token : context) hash = mix(hash, token);
  return hash;
}

int slot_of(std::span<const KvBlockId> table, int position) {
  EXPECT_LT(position / kKvBlockSize, std::ssize(table));
  return table[position / kKvBlockSize] * kKvBlockSize + position % kKvBlockSize;
}

FakeCaches::FakeCaches(const SchedulerLimits& limits)
    : limits_(limits),
      slots_(std::size_t{kKvBlockSize} * limits.kv_blocks, -1),
      resets_before_store_(slots_.size()),
      window_slots_(std::size_t{kKvBlockSize} * limits.window_blocks),
      states_(limits.state_slots) {}

std::vector<TokenId> FakeCaches::context_of(const Batch& batch, const Batch::Token& token) const {
  std::vector<TokenId> context(token.position + 1);
  for (int at = 0; at <= token.position; ++at)
    context[at] = slots_.at(slot_of(batch.block_tables.at(token.sequence).full, at));
  return context;
}

bool FakeCaches::is_fresh(const Batch& batch, const Batch::Token& token) const {
  for (int at = 0; at <= token.position; ++at) {
    if (resets_before_store_.at(slot_of(batch.block_tables.at(token.sequence).full, at)) != resets_)
      return false;
  }
  return true;
}

void FakeCaches::run(const Batch& batch) {
  for (const Batch::Token& token : batch.tokens) {
    slots_.at(token.slot) = token.id;
    resets_before_store_.at(token.slot) = resets_;
  }
  ASSERT_EQ(batch.state_updates.size(), states_.empty() ? 0 : batch.block_tables.size());
  if (limits_.window == 0 && states_.empty()) return;

  std::vector<std::uint64_t> hashes;
  for (int sequence = -1; const Batch::Token& token : batch.tokens) {
    const bool starts = std::exchange(sequence, token.sequence) != token.sequence;
    hashes.push_back(starts ? hash_of(context_of(batch, token), 0) : mix(hashes.back(), token.id));
  }
  if (limits_.window > 0) run_window(batch, hashes);
  expect_independent(batch.state_updates);
  int next_row = 0;
  for (const StateUpdate& update : batch.state_updates) {
    ASSERT_EQ(std::exchange(next_row, next_row + update.rows), update.first_row);
    run_update(batch, update, hashes);
  }
  EXPECT_EQ(next_row, states_.empty() ? 0 : batch.next_row());
}

void FakeCaches::run_window(const Batch& batch, std::span<const std::uint64_t> hashes) {
  std::set<int> written;
  for (std::size_t row = 0; row < hashes.size(); ++row) {
    EXPECT_TRUE(written.insert(batch.tokens[row].window_slot).second);
    window_slots_.at(batch.tokens[row].window_slot) = hashes[row];
  }
  // A sequence's later rows see only what its first row sees, and what the step has written.
  for (int sequence = -1; const Batch::Token& token : batch.tokens) {
    const std::span<const KvBlockId> table = batch.block_tables.at(token.sequence).window;
    EXPECT_EQ(token.window_slot, slot_of(table, token.position));
    if (std::exchange(sequence, token.sequence) == token.sequence) continue;
    const std::vector<TokenId> context = context_of(batch, token);
    std::uint64_t hash = 0;
    for (int at = 0; at <= token.position; ++at) {
      hash = mix(hash, context[at]);
      if (at <= token.position - limits_.window) continue;
      ASSERT_EQ(window_slots_.at(slot_of(table, at)), hash) << "position " << at;
    }
  }
}

void FakeCaches::run_update(const Batch& batch, const StateUpdate& update,
                            std::span<const std::uint64_t> hashes) {
  const std::span stores = std::span(update.stores).first(update.store_count);
  ASSERT_TRUE(std::ranges::is_sorted(stores, {}, &StateUpdate::Store::after));
  ASSERT_GE(stores.front().after, 0);
  ASSERT_GE(stores.back().after, update.replayed);

  std::uint64_t hash = 0;
  std::vector<TokenId> tokens;
  if (update.source != kNoStateSlot) {
    hash = states_.at(update.source).hash;
    tokens = states_[update.source].logs.at(update.log);
  }
  ASSERT_LE(update.replayed, std::ssize(tokens));
  tokens.resize(update.replayed);
  for (int row = 0; row < update.rows; ++row) tokens.push_back(batch.tokens.at(update.first_row + row).id);

  for (int done = 0;; ++done) {
    for (const auto& [after, slot] : stores) {
      if (after == done) states_.at(slot) = {hash, {}};
    }
    if (done == std::ssize(tokens)) break;
    hash = mix(hash, tokens[done]);
    if (done < update.replayed) continue;
    ASSERT_EQ(hash, hashes[update.first_row + done - update.replayed]);
  }
  ASSERT_LE(stores.back().after, std::ssize(tokens));
  std::vector<TokenId>& log = states_[stores.back().slot].logs.at(update.log ^ 1);
  log.assign(tokens.begin() + stores.back().after, tokens.end());
  EXPECT_LE(std::ssize(log), limits_.max_drafts + 1);
}

}  // namespace moesaic::test
