#include <gtest/gtest.h>

#include "sched/fake_model.h"

namespace moesaic::test {
namespace {

SchedulerLimits caching(int kv_blocks, int drafts = 0) {
  return {.max_sequences = 4,
          .max_step_tokens = 256,
          .kv_blocks = kv_blocks,
          .prefix_caching = true,
          .max_drafts = drafts};
}

TEST(PrefixCache, GivesTheWholeKvBlocksBeforeTheLastToken) {
  Simulation simulation(caching(16));
  EXPECT_EQ(simulation.serve(request_of(48, 1)), 0);
  EXPECT_EQ(simulation.serve(request_of(48, 1)), 32);
  EXPECT_EQ(simulation.serve(request_of(49, 1)), 48);
  EXPECT_EQ(simulation.scheduler().stats().prefix_queries, 145);
  EXPECT_EQ(simulation.scheduler().stats().prefix_hits, 80);
}

TEST(PrefixCache, HoldsTheReplyForTheNextTurn) {
  Simulation simulation(caching(16));
  Request request = request_of(10, 30);
  simulation.serve(request);
  for (const TokenId token : solo(request).tokens) request.prompt.push_back(token);
  EXPECT_EQ(simulation.serve(request), 32);
}

TEST(PrefixCache, EqualKvBlocksAfterDifferentStartsAreNotShared) {
  Simulation simulation(caching(16));
  Request request = request_of(40, 2);
  simulation.serve(request);
  request.prompt[0] = 9;
  EXPECT_EQ(simulation.serve(request), 0);
  EXPECT_EQ(simulation.serve(request), 32);
}

TEST(PrefixCache, OnlyTheSameSaltShares) {
  Simulation simulation(caching(16));
  Request request = request_of(40, 2);
  for (const int cached : {0, 32}) {
    for (const char* salt : {"", "a", "b"}) {
      request.cache_salt = salt;
      EXPECT_EQ(simulation.serve(request), cached);
    }
  }
}

TEST(PrefixCache, IsFilledButNotReadByARequestForPromptLogprobs) {
  Simulation simulation(caching(16));
  Request scoring = request_of(40, 2);
  scoring.prompt_logprobs = 0;
  EXPECT_EQ(simulation.serve(scoring), 0);
  EXPECT_EQ(simulation.serve(scoring), 0);
  EXPECT_EQ(simulation.scheduler().stats().prefix_queries, 0);
  EXPECT_EQ(simulation.serve(request_of(40, 2)), 32);
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsedPrefixFirst) {
  Simulation simulation(caching(6));
  const Request first = request_of(33, 1, 0);
  const Request second = request_of(33, 1, 1);
  simulation.serve(first);
  simulation.serve(second);
  simulation.serve(first);
  simulation.serve(request_of(33, 1, 2));  // two KV blocks are free, and it needs three
  EXPECT_EQ(simulation.serve(first), 32);
  EXPECT_EQ(simulation.serve(second), 16);
}

TEST(PrefixCache, CopiesOfAPromptShareItWithinOneStep) {
  Simulation simulation(caching(7, 1), true);
  const Request request = request_of(50, 4);
  for (RequestId id = 0; id < 4; ++id) simulation.scheduler().add(id, request);
  EXPECT_EQ(simulation.step().tokens.size(), 50U + 3 * 2);
  simulation.run_to_end();
  for (RequestId id = 0; id < 4; ++id) EXPECT_EQ(simulation.replies[id], solo(request));
}

TEST(PrefixCache, WithADraftLayerAKvBlockIsSharedOnlyIfTheTokenAfterItIsTheSame) {
  for (const bool draft_layer : {false, true}) {
    Simulation simulation(caching(16, 2), draft_layer);
    Request request = request_of(20, 4);
    simulation.serve(request);
    request.prompt[17] = 0;
    EXPECT_EQ(simulation.serve(request), 16);
    request.prompt[16] = 0;
    EXPECT_EQ(simulation.serve(request), draft_layer ? 0 : 16);
  }
}

TEST(PrefixCache, KeepsNothingWhenItIsOff) {
  Simulation simulation({.max_sequences = 1, .max_step_tokens = 64, .kv_blocks = 8});
  simulation.serve(request_of(40, 2));
  EXPECT_EQ(simulation.serve(request_of(40, 2)), 0);
  EXPECT_EQ(simulation.scheduler().kv_blocks().evictable(), 0);
  EXPECT_EQ(simulation.scheduler().stats().prefix_queries, 0);
}

TEST(BlockPool, RefusesWithoutChangeAndReusesFreedKvBlocksFirst) {
  BlockPool pool(4);
  std::vector<KvBlockId> first;
  std::vector<KvBlockId> second;
  ASSERT_TRUE(pool.grow(first, 2));
  EXPECT_FALSE(pool.grow(second, 3));
  EXPECT_TRUE(second.empty());
  pool.shrink(first, 1);
  ASSERT_TRUE(pool.grow(second, 1));
  EXPECT_EQ(second, std::vector{1});
  EXPECT_EQ(pool.used(), 2);
}

}  // namespace
}  // namespace moesaic::test
