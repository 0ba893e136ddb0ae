#include <gtest/gtest.h>

#include <algorithm>

#include "sched/fake_model.h"

namespace moesaic::test {
namespace {

constexpr SchedulerLimits kLimits{.max_sequences = 4,
                                  .max_step_tokens = 64,
                                  .kv_blocks = 16,
                                  .prefix_caching = true,
                                  .async_scheduling = true};

// Returns a request that ends with a stop token at this length.
Request stopping_at(int length, int reply_tokens) {
  for (Request request = request_of(length - reply_tokens, 30);;
       request.seed = request.seed.value_or(0) + 1) {
    request.stop_tokens.clear();
    request.stop_tokens = {solo(request).tokens[reply_tokens - 1]};
    if (std::ssize(solo(request).tokens) == reply_tokens) return request;
  }
}

TEST(AsyncScheduling, EveryLaterStepRunsAheadAndNoRowFollowsTheLastToken) {
  SchedulerLimits limits = kLimits;
  limits.kv_blocks = 2;
  Simulation simulation(limits);
  simulation.serve(request_of(10, 22));
  EXPECT_EQ(simulation.steps_ahead, 21);
  EXPECT_EQ(simulation.rows, 31);
}

TEST(AsyncScheduling, RulesConstraintsAndForcersDoNotHoldItUp) {
  Request request = request_of(5, 20);
  request.penalties = {1.5, 0.5, 0.5};
  request.bad_words = {{solo(request).tokens[3]}};
  request.constraint = std::make_shared<FakeConstraint>(
      [](auto reply, TokenId next) { return (reply.size() + next) % 3 != 0; });
  request.forcer = std::make_shared<FakeForcer>(
      [](auto reply) { return reply.size() % 4 == 3 ? std::optional(7) : std::nullopt; });
  Simulation simulation(kLimits);
  simulation.serve(request);
  EXPECT_EQ(simulation.placeholders, 19);
}

TEST(AsyncScheduling, AStopTokenCostsOneRowWhoseBlockAndSnapshotAreRight) {
  SchedulerLimits limits = kLimits;
  limits.window = 5;
  limits.window_blocks = limits.state_slots = 16;
  for (const int length : {31, 32, 33}) {
    SCOPED_TRACE(length);
    Simulation simulation(limits);
    const Request request = stopping_at(length, 6);
    simulation.serve(request);
    EXPECT_EQ(simulation.rows, length);
    EXPECT_FALSE(simulation.scheduler().has_open_step());

    Request next_turn{.prompt = request.prompt};
    for (const TokenId token : solo(request).tokens) next_turn.prompt.push_back(token);
    next_turn.prompt.resize(40, 1);
    // A snapshot needs its block's key, which a placeholder delays by a step.
    EXPECT_EQ(simulation.serve(next_turn), length > 32 ? 32 : 16);
  }
}

TEST(AsyncScheduling, AFailedSampleEndsItsRequestAndPublishesNothingOfTheNextRow) {
  Simulation simulation(kLimits);
  simulation.poison = 14;
  simulation.scheduler().add(0, request_of(15, 5));
  simulation.run_to_end();
  EXPECT_EQ(simulation.replies[0], Reply{.finish = FinishReason::Error});
  EXPECT_EQ(simulation.rows, 16);
  EXPECT_EQ(simulation.scheduler().kv_blocks().evictable(), 0);
}

TEST(AsyncScheduling, ASequenceThatIsEndingCausesNoPreemption) {
  SchedulerLimits limits = kLimits;
  limits.kv_blocks = 2;
  Simulation simulation(limits);
  simulation.scheduler().add(0, request_of(3, 7, 20));
  simulation.serve(request_of(10, 15));
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 0);
  EXPECT_EQ(simulation.steps_ahead, 13);
}

TEST(AsyncScheduling, AStepWithDraftsWaitsForItsTokens) {
  SchedulerLimits limits = kLimits;
  limits.max_drafts = 2;
  Simulation simulation(limits);
  simulation.guess = [](const DraftJob&) { return std::vector{1, 2}; };
  simulation.drafter_is_paused = false;
  simulation.scheduler().add(0, request_of(5, 20));
  simulation.step();
  simulation.drafter_is_paused = true;
  EXPECT_EQ(simulation.step().tokens.size(), 3U);
  EXPECT_EQ(simulation.steps_ahead, 0);
  simulation.step();
  EXPECT_EQ(simulation.steps_ahead, 1);
}

TEST(AsyncScheduling, WithADraftLayerOnlyDecodeRunsAhead) {
  SchedulerLimits limits = kLimits;
  limits.max_drafts = 2;
  Simulation simulation(limits, true);
  simulation.serve(request_of(150, 10));
  EXPECT_EQ(simulation.steps_ahead, 9);
}

TEST(AsyncScheduling, AnAbortLeavesNoBlockInTheCacheThatTheDraftLayerHasNotCompleted) {
  SchedulerLimits limits = kLimits;
  limits.max_drafts = 2;
  Simulation simulation(limits, true);
  simulation.scheduler().add(0, request_of(150, 10));
  simulation.step();
  simulation.scheduler().remove(0);
  EXPECT_EQ(simulation.serve(request_of(150, 10)), 64);
}

TEST(BlockTableRows, ASequenceKeepsItsRowWhenOthersEnd) {
  Simulation simulation({.max_sequences = 3, .max_step_tokens = 64, .kv_blocks = 16});
  const auto rows = [&] {
    std::vector<int> found;
    for (const BlockTables& tables : simulation.step().block_tables) found.push_back(tables.row);
    return found;
  };
  for (RequestId id = 0; id < 3; ++id) simulation.scheduler().add(id, request_of(5, id == 0 ? 1 : 10));
  EXPECT_EQ(rows(), (std::vector{0, 1, 2}));
  EXPECT_EQ(rows(), (std::vector{1, 2}));
  simulation.scheduler().add(3, request_of(5, 10));
  EXPECT_EQ(rows(), (std::vector{1, 2, 0}));
}

}  // namespace
}  // namespace moesaic::test
