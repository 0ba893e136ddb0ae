#include <gtest/gtest.h>

#include "sched/fake_model.h"

namespace moesaic::test {
namespace {

constexpr RequestId kLater = 999;

void add_group(Simulation& simulation, std::uint64_t group, int choices, int prompt_length, int max_tokens) {
  for (int choice = 0; choice < choices; ++choice) {
    Request request = request_of(prompt_length, max_tokens, choice);
    request.group = group;
    simulation.scheduler().add(group * 1000 + choice, request);
  }
}

int steps_until_finished(Simulation& simulation, RequestId id) {
  int steps = 0;
  for (; !simulation.replies[id].finish && steps < 1000; ++steps) simulation.step();
  return steps;
}

TEST(Fairness, ALaterRequestTakesItsPlaceFromAGroupAtOnce) {
  for (const SchedulerLimits limits :
       {SchedulerLimits{.max_sequences = 8, .max_step_tokens = 64, .kv_blocks = 64},
        SchedulerLimits{.max_sequences = 32, .max_step_tokens = 64, .kv_blocks = 8}}) {
    Simulation simulation(limits);
    add_group(simulation, 1, 100, 1, 15);
    simulation.step();
    simulation.scheduler().add(kLater, request_of(20, 4));
    EXPECT_EQ(steps_until_finished(simulation, kLater), 4);
    simulation.run_to_end();
    for (int choice = 0; choice < 100; ++choice)
      EXPECT_EQ(simulation.replies[1000 + choice], solo(request_of(1, 15, choice)));
  }
}

TEST(Fairness, ALaterGroupGetsAThirdOfTheBatchWithoutWaitingForAnEnd) {
  Simulation simulation({.max_sequences = 12, .max_step_tokens = 64, .kv_blocks = 256});
  add_group(simulation, 1, 100, 1, 200);
  simulation.step();
  add_group(simulation, 2, 100, 1, 200);
  for (int step = 0; step < 50; ++step) simulation.step();
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 4);
  EXPECT_FALSE(simulation.replies[2003].tokens.empty());
}

TEST(Fairness, NothingIsPreemptedForKvBlocksThatWillBeShared) {
  Simulation simulation(
      {.max_sequences = 8, .max_step_tokens = 256, .kv_blocks = 20, .prefix_caching = true});
  Request request = request_of(200, 5);
  request.group = 1;
  for (RequestId id = 0; id < 4; ++id) simulation.scheduler().add(id, request);
  simulation.step();
  simulation.scheduler().add(kLater, request_of(200, 1));
  EXPECT_EQ(steps_until_finished(simulation, kLater), 1);
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 0);
}

TEST(Fairness, GroupsOfLongPromptsTakeTurns) {
  Simulation simulation({.max_sequences = 4, .max_step_tokens = 32, .kv_blocks = 64});
  add_group(simulation, 1, 100, 32, 1);
  add_group(simulation, 2, 100, 32, 1);
  simulation.scheduler().add(kLater, request_of(32, 1));
  EXPECT_EQ(steps_until_finished(simulation, kLater), 3);
  EXPECT_EQ(steps_until_finished(simulation, 2001), 2);
}

TEST(Fairness, AShortPromptDoesNotWaitForTheTokensOfLongOnes) {
  Simulation simulation({.max_sequences = 8, .max_step_tokens = 64, .kv_blocks = 256});
  for (RequestId id = 0; id < 20; ++id) simulation.scheduler().add(id, request_of(500, 1));
  simulation.step();
  simulation.scheduler().add(kLater, request_of(8, 4));
  EXPECT_EQ(steps_until_finished(simulation, kLater), 4);
}

TEST(Fairness, ASmallBatchAdmitsAndRunsOnlyTheSmallRequests) {
  Simulation simulation({.max_sequences = 20, .max_step_tokens = 64, .kv_blocks = 256});
  add_group(simulation, 1, 100, 1, 50);
  simulation.step();
  simulation.scheduler().add(kLater, request_of(5, 3));
  for (const std::size_t rows : {5U, 1U, 1U}) EXPECT_EQ(simulation.step(true).tokens.size(), rows);
  EXPECT_EQ(simulation.step(true).block_tables.size(), 20U);
  EXPECT_EQ(simulation.replies[kLater], solo(request_of(5, 3)));
}

TEST(Fairness, AStreamOfShortPromptsStarvesNeitherALongOneNorAGroup) {
  for (const int max_sequences : {1, 2, 16}) {
    Simulation simulation({.max_sequences = max_sequences, .max_step_tokens = 64, .kv_blocks = 16});
    simulation.scheduler().add(0, request_of(1, 5));
    simulation.step();
    simulation.scheduler().add(kLater, request_of(250, 1));
    add_group(simulation, 1, 3, 100, 1);
    for (RequestId id = 1; id < 300; ++id) {
      simulation.scheduler().add(id, request_of(4, 3));
      simulation.step();
    }
    EXPECT_TRUE(simulation.replies[kLater].finish) << max_sequences;
    EXPECT_TRUE(simulation.replies[1002].finish) << max_sequences;
  }
}

TEST(Fairness, ALateMaskHoldsBackItsOwnSequenceAlone) {
  constexpr RequestId kSlow = 1;
  constexpr RequestId kQuick = 2;
  Simulation simulation({.max_sequences = 4, .max_step_tokens = 64, .kv_blocks = 64});
  Request request = request_of(3, 9);
  simulation.scheduler().add(kLater, request);
  for (const RequestId id : {kSlow, kQuick}) {
    request.constraint = std::make_shared<FakeConstraint>([](auto, TokenId next) { return next % 2 == 0; });
    simulation.scheduler().add(id, request);
  }
  // The quick one's masks are built only while the model runs.
  int calls = 0;
  simulation.builds_masks = [&](MaskJob::Owner owner) { return owner.second == kQuick && calls++ % 2 == 0; };
  EXPECT_EQ(simulation.step().tokens.size(), 9U);
  for (int step = 1; step < 9; ++step) EXPECT_EQ(simulation.step().tokens.size(), 2U);
  EXPECT_EQ(simulation.replies[kLater].finish, FinishReason::Length);
  EXPECT_EQ(simulation.replies[kQuick], solo(request));
  EXPECT_TRUE(simulation.step().tokens.empty());

  simulation.builds_masks = nullptr;
  EXPECT_EQ(simulation.run_to_end(), 9);
  EXPECT_EQ(simulation.replies[kSlow], solo(request));
}

TEST(Fairness, NothingIsPreemptedForALessUrgentRequest) {
  Simulation simulation({.max_sequences = 4, .max_step_tokens = 64, .kv_blocks = 64, .by_priority = true});
  add_group(simulation, 1, 4, 1, 20);
  simulation.scheduler().add(kLater, {.prompt = {1}, .max_tokens = 1, .priority = 1});
  EXPECT_EQ(steps_until_finished(simulation, kLater), 21);
}

}  // namespace
}  // namespace moesaic::test
