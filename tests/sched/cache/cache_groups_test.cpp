#include <gtest/gtest.h>

#include "sched/fake_model.h"

namespace moesaic::test {
namespace {

SchedulerLimits hybrid(int state_slots, int step_tokens = 256) {
  return {.max_sequences = std::min(state_slots, 4),
          .max_step_tokens = step_tokens,
          .kv_blocks = 2048,
          .prefix_caching = true,
          .state_slots = state_slots};
}

SchedulerLimits windowed(int window, int window_blocks) {
  return {.max_sequences = 4,
          .max_step_tokens = 64,
          .kv_blocks = 1024,
          .prefix_caching = true,
          .window = window,
          .window_blocks = window_blocks};
}

// Returns a request whose prompt has the first `shared` tokens of this one's prompt and reply, and then
// others.
Request next_turn(const Request& request, int shared, int added) {
  Request next = request;
  for (const TokenId token : solo(request).tokens) next.prompt.push_back(token);
  const TokenId other = shared < std::ssize(next.prompt) ? next.prompt[shared] + 1 : 0;
  next.prompt.resize(shared);
  for (const TokenId token : request_of(added, 0, other).prompt) next.prompt.push_back(token);
  return next;
}

TEST(CacheGroups, TheNextTurnResumesNearTheEndOfTheReply) {
  for (const SchedulerLimits& limits : {hybrid(3), windowed(40, 16)}) {
    Simulation simulation(limits);
    const Request first = request_of(500, 70);
    EXPECT_EQ(simulation.serve(first), 0);
    EXPECT_EQ(simulation.serve(next_turn(first, 570, 20)), 560);
  }
}

TEST(CacheGroups, AResetEmptiesEveryGroupWhichThenFillsAgain) {
  for (const SchedulerLimits& limits : {hybrid(6), windowed(40, 16)}) {
    Simulation simulation(limits);
    const Request request = request_of(500, 70);
    simulation.serve(request);
    simulation.reset_prefix_cache(0);
    EXPECT_EQ(simulation.scheduler().stats().snapshots, 0);
    EXPECT_EQ(simulation.serve(request), 0);
    EXPECT_GE(simulation.serve(request), 480);
  }
}

// The shortest prompt has not filled a block when the reset comes.
TEST(CacheGroups, ASequenceThatRunsThroughAResetLeavesNothingCached) {
  for (const SchedulerLimits& limits : {hybrid(6), windowed(40, 16)}) {
    for (const int length : {5, 60, 500}) {
      Simulation simulation(limits);
      const Request request = request_of(length, 70);
      simulation.scheduler().add(0, request);
      simulation.step();
      simulation.reset_prefix_cache(1);
      simulation.run_to_end();
      EXPECT_EQ(simulation.replies[0], solo(request));
      EXPECT_EQ(simulation.scheduler().stats().snapshots + simulation.scheduler().kv_blocks().evictable(), 0);
      EXPECT_EQ(simulation.serve(next_turn(request, length + 70, 20)), 0);
    }
  }
}

// Templates drop the reasoning of earlier turns, and the <think> at the end of the prompt with it.
TEST(CacheGroups, TheNextTurnResumesNearTheEndOfThePromptIfItsLastTokensAreDropped) {
  for (const SchedulerLimits& limits : {hybrid(3), windowed(40, 20)}) {
    for (int length = 240; length <= 256; ++length) {
      Simulation simulation(limits);
      const Request first = request_of(length, 100);
      simulation.serve(first);
      EXPECT_GT(simulation.serve(next_turn(first, length - 5, 50)), length - 2 * kKvBlockSize) << length;
    }
  }
}

TEST(CacheGroups, ASharedSystemPromptGetsASnapshotOnceTwoRequestsHaveParted) {
  Simulation simulation(hybrid(16));
  Request request = request_of(500, 2);
  for (const int cached : {0, 0, 288, 288}) {
    request = next_turn(request, 300, 200);
    EXPECT_EQ(simulation.serve(request), cached);
  }
}

TEST(CacheGroups, ALongPromptThatChangesInTheMiddleIsNotComputedFromItsStart) {
  Simulation simulation(hybrid(8));
  const Request request = request_of(7000, 1);
  simulation.serve(request);
  EXPECT_EQ(simulation.serve(next_turn(request, 5000, 100)), 4096);
}

TEST(CacheGroups, AnAgentThatGoesBackOverManyToolCallsStillFindsASnapshot) {
  Simulation simulation(hybrid(8));
  Request request = request_of(6000, 20);
  simulation.serve(request);
  for (int call = 0; call < 30; ++call) {
    const int length = static_cast<int>(request.prompt.size()) + 20;
    request = next_turn(request, length, 60);
    EXPECT_GE(simulation.serve(request), length - kKvBlockSize);
  }
  EXPECT_GE(simulation.serve(next_turn(request, 5998, 100)), 4096);
}

// Each agent's template drops the last tokens of its prompt, so only its anchor can serve it.
TEST(CacheGroups, AsManyAgentsAsHalfTheSlotsAllResumeInEveryTurn) {
  constexpr int kAgents = 6;
  for (const bool together : {false, true}) {
    SchedulerLimits limits = hybrid(2 * kAgents, 2048);
    limits.max_sequences = kAgents - 1;
    Simulation simulation(limits);
    std::vector<Request> agents;
    for (TokenId first = 0; first < kAgents; ++first) agents.push_back(request_of(300, 20, first));
    for (RequestId id = 0; id < RequestId{5} * kAgents;) {
      for (const Request& request : agents) {
        simulation.scheduler().add(id++, request);
        if (!together) simulation.run_to_end();
      }
      simulation.run_to_end();
      for (RequestId done = id - kAgents; Request & request : agents) {
        const int length = static_cast<int>(request.prompt.size());
        EXPECT_TRUE(id == kAgents || simulation.cached_tokens[done] > length - 100) << "request " << done;
        request = next_turn(request, length - 3, 60);
        ++done;
      }
    }
  }
}

// The busy agent's template keeps each reply whole, keeps its start, or drops it.
TEST(CacheGroups, ABusyAgentDoesNotEvictAnIdleOne) {
  Simulation simulation(hybrid(6));
  const Request idle = request_of(400, 20);
  simulation.serve(idle);
  Request busy = request_of(200, 160, 1);
  for (int turn = 0; turn < 18; ++turn) {
    simulation.serve(busy);
    busy = next_turn(busy, static_cast<int>(busy.prompt.size()) + std::array{160, 130, -3}.at(turn % 3), 40);
  }
  EXPECT_EQ(simulation.serve(next_turn(idle, 397, 40)), 384);
}

TEST(CacheGroups, ALongReplyKeepsTheEndOfItsPromptCachedWhileOthersComeAndGo) {
  for (const SchedulerLimits& limits : {hybrid(8), windowed(32, 80)}) {
    Simulation simulation(limits);
    const Request request = request_of(400, 200);
    simulation.scheduler().add(0, request);
    for (RequestId id = 1; !simulation.replies[0].finish; ++id) {
      if (id % 16 == 0) simulation.scheduler().add(id, request_of(160, 1, static_cast<TokenId>(id / 16)));
      simulation.step();
    }
    EXPECT_EQ(simulation.serve(next_turn(request, 397, 40)), 384);
  }
}

TEST(CacheGroups, OtherRequestsPassOneThatAwaitsASnapshot) {
  SchedulerLimits limits = hybrid(12);
  limits.max_chunk_tokens = 32;
  Simulation simulation(limits);
  const Request request = request_of(1000, 1);
  simulation.scheduler().add(0, request);
  simulation.scheduler().add(1, request);
  simulation.scheduler().add(2, request_of(20, 1, 1));
  EXPECT_EQ(simulation.step().tokens.size(), 32U + 20);
  simulation.run_to_end();
  EXPECT_EQ(simulation.cached_tokens[1], 992);
}

TEST(CacheGroups, CopiesOfAPromptWaitOneStepForItsSnapshot) {
  Simulation simulation(hybrid(12));
  const Request request = request_of(100, 4);
  for (RequestId id = 0; id < 4; ++id) simulation.scheduler().add(id, request);
  EXPECT_EQ(simulation.step().tokens.size(), 100U);
  EXPECT_EQ(simulation.step().tokens.size(), 1U + 3 * 4);
  simulation.run_to_end();
  for (RequestId id = 0; id < 4; ++id) EXPECT_EQ(simulation.replies[id], solo(request));
}

TEST(CacheGroups, AReplyKeepsOneSnapshotHoweverLongItIs) {
  Simulation simulation(hybrid(16));
  simulation.serve(request_of(200, 300));
  EXPECT_EQ(simulation.scheduler().stats().snapshots, 2);
}

TEST(CacheGroups, ShortPromptsDoNotEvictTheSnapshotOfALongOne) {
  Simulation simulation(hybrid(5));
  const Request request = request_of(1000, 1);
  simulation.serve(request);
  for (TokenId first = 1; first < 30; ++first) simulation.serve(request_of(60, 20, first));
  EXPECT_GE(simulation.serve(request), 976);
}

// The other sequence takes the last blocks of the one that is pre-empted, but not those of its prompt.
TEST(CacheGroups, APreemptedSequenceResumesFromASnapshot) {
  SchedulerLimits limits = hybrid(6, 1024);
  limits.kv_blocks = 50;
  Simulation simulation(limits);
  const Request second = request_of(600, 60, 1);
  simulation.scheduler().add(0, request_of(100, 60));
  simulation.scheduler().add(1, second);
  int rows = 0;
  while (!simulation.scheduler().idle()) rows += simulation.step().next_row();
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 1);
  EXPECT_LT(rows, 160 + 660 + 100);
  EXPECT_EQ(simulation.replies[1], solo(second));
}

TEST(CacheGroups, BlocksAreFreedAsTheyFallOutOfTheWindow) {
  Simulation simulation(windowed(32, 64));
  simulation.scheduler().add(0, request_of(1000, 100));
  while (simulation.replies[0].tokens.size() < 99) {
    simulation.step();
    if (simulation.replies[0].tokens.empty()) continue;
    EXPECT_LE(simulation.scheduler().stats().window_blocks.used, 3);
  }
  EXPECT_EQ(simulation.scheduler().stats().kv_blocks.used, kv_blocks_for(1099));
}

TEST(CacheGroups, ALongPromptDoesNotEvictTheWindowOfAnotherConversation) {
  Simulation simulation(windowed(32, 24));
  const Request request = request_of(300, 1);
  simulation.serve(request);
  simulation.serve(request_of(3000, 1, 1));
  EXPECT_EQ(simulation.serve(request), 288);
}

TEST(CacheGroups, ASequenceIsPreemptedWhenTheWindowBlocksRunOut) {
  Simulation simulation(windowed(64, 9));
  for (RequestId id = 0; id < 3; ++id)
    simulation.scheduler().add(id, request_of(10, 150, static_cast<TokenId>(id)));
  simulation.run_to_end();
  EXPECT_GT(simulation.scheduler().stats().preemptions, 0);
  for (RequestId id = 0; id < 3; ++id)
    EXPECT_EQ(simulation.replies[id], solo(request_of(10, 150, static_cast<TokenId>(id))));
}

}  // namespace
}  // namespace moesaic::test
