#include "cluster/load_balancer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <new>
#include <numeric>
#include <random>

#include "program/kv_block.h"
#include "support/allocation_count.h"

namespace moesaic {
namespace {

constexpr int kRoomy = 1000;

LoadBalancer balancer_of(int replicas, int max_running = kRoomy, int cached_kv_blocks = kRoomy) {
  return LoadBalancer(std::vector<LoadBalancer::Capacity>(replicas, {max_running, cached_kv_blocks}));
}

// Prompts of different stories have no KV block in common.
Request story(int number, int length) {
  Request request{.prompt = std::vector<TokenId>(length)};
  std::iota(request.prompt.begin(), request.prompt.end(), number);
  return request;
}

LoadBalancer::Assignment assign(LoadBalancer& balancer, const Request& request) {
  return balancer.assign(balancer.hash_prompt(request));
}

LoadBalancer::Assignment serve(LoadBalancer& balancer, const Request& request) {
  const LoadBalancer::Assignment assignment = assign(balancer, request);
  balancer.finished(assignment);
  return assignment;
}

TEST(LoadBalancer, IdleReplicasTakeTurnsWithNewPrompts) {
  LoadBalancer balancer = balancer_of(3);
  for (int number = 0; number < 9; ++number)
    EXPECT_EQ(serve(balancer, story(number, 40)).replica, number % 3);
}

TEST(LoadBalancer, HashesAPromptOnlyIfThatCouldChangeTheChoice) {
  EXPECT_EQ(balancer_of(2).hash_prompt(story(0, 40)).prefixes.size(), 2U);
  EXPECT_TRUE(balancer_of(1).hash_prompt(story(0, 40)).prefixes.empty());
  EXPECT_TRUE(balancer_of(2, kRoomy, 0).hash_prompt(story(0, 40)).prefixes.empty());
}

TEST(LoadBalancer, ALongPromptKeepsOthersAwayUntilItIsComputed) {
  LoadBalancer balancer = balancer_of(2);
  LoadBalancer::Assignment long_one = assign(balancer, story(0, 5000));
  for (int number = 1; number < 4; ++number) EXPECT_EQ(assign(balancer, story(number, 10)).replica, 1);
  balancer.prefilled(long_one);
  balancer.prefilled(long_one);
  EXPECT_EQ(assign(balancer, story(4, 10)).replica, 0);
}

TEST(LoadBalancer, OnlyWhatTheCacheWouldGiveCountsAsCached) {
  LoadBalancer balancer = balancer_of(2);
  EXPECT_EQ(serve(balancer, story(0, 48)).prefill_tokens, 48);
  EXPECT_EQ(serve(balancer, story(0, 49)).prefill_tokens, 1);
  EXPECT_EQ(serve(balancer, story(0, 48)).prefill_tokens, 16);

  Request salted = story(0, 49);
  salted.cache_salt = "other";
  Request scored = story(0, 49);
  scored.prompt_logprobs = 0;
  Request other_start = story(0, 49);
  other_start.prompt[0] = 7;
  for (const Request& request : {salted, scored, other_start})
    EXPECT_EQ(serve(balancer, request).prefill_tokens, 49);

  LoadBalancer uncached = balancer_of(2, kRoomy, 0);
  for (int turn = 0; turn < 4; ++turn) EXPECT_EQ(serve(uncached, story(0, 49)).replica, turn % 2);
}

TEST(LoadBalancer, ForgetsTheEndOfTheOldestPrefixFirst) {
  LoadBalancer balancer(
      std::vector<LoadBalancer::Capacity>{{.max_running = 1, .cached_kv_blocks = 4}, {.max_running = 0}});
  serve(balancer, story(0, 49));
  serve(balancer, story(1, 33));
  EXPECT_EQ(serve(balancer, story(0, 49)).prefill_tokens, 17);
}

TEST(LoadBalancer, ACachedPrefixGivesWayToLoadAndToFreeRoom) {
  const auto open_until_it_spills = [](int max_running, int length) {
    LoadBalancer balancer = balancer_of(2, max_running);
    for (int open = 0;; ++open) {
      LoadBalancer::Assignment assignment = assign(balancer, story(0, length));
      if (assignment.replica != 0) return open;
      balancer.prefilled(assignment);
    }
  };
  EXPECT_EQ(open_until_it_spills(kRoomy, 5 * LoadBalancer::kSequenceTokens + 1), 5);
  EXPECT_EQ(open_until_it_spills(3, 10000), 3);
}

TEST(LoadBalancer, SurvivesAFailedAllocationAnywhereInAnAssignment) {
  const Request request = story(0, 3 * kKvBlockSize + 1);
  for (int successes = 0; successes < 6; ++successes) {
    LoadBalancer balancer = balancer_of(2);
    const LoadBalancer::Prompt prompt = balancer.hash_prompt(request);
    allocations_before_failure = successes;
    failing_allocations = 1;
    EXPECT_THROW(balancer.assign(prompt), std::bad_alloc);
    EXPECT_EQ(balancer.open_requests(0), 0);
    EXPECT_EQ(serve(balancer, request).replica, 0);
    EXPECT_EQ(serve(balancer, request).prefill_tokens, 1);
  }
}

TEST(LoadBalancer, EveryConversationStaysWhereItBegan) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    LoadBalancer balancer = balancer_of(2 + seed % 7);
    std::vector<int> lengths(12), homes(12, -1);
    for (int turn = 0; turn < 100; ++turn) {
      const int number = random() % lengths.size();
      const int cached = lengths[number] / kKvBlockSize * kKvBlockSize;
      lengths[number] += kKvBlockSize + random() % 40;
      const LoadBalancer::Assignment assignment = serve(balancer, story(number, lengths[number]));
      if (homes[number] < 0) homes[number] = assignment.replica;
      ASSERT_EQ(assignment.replica, homes[number]) << "seed " << seed;
      ASSERT_EQ(assignment.prefill_tokens, lengths[number] - cached) << "seed " << seed;
    }
  }
}

TEST(LoadBalancer, NoRequestWaitsBesideFreeRoomAndNoWorkStaysCounted) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const int replicas = 1 + seed % 6;
    const int max_running = 1 + random() % 5;
    LoadBalancer balancer = balancer_of(replicas, max_running, random() % 30);
    std::vector<LoadBalancer::Assignment> open;
    std::vector<int> counts(replicas);
    for (int event = 0; event < 300; ++event) {
      const auto some = open.begin() + random() % std::max<std::size_t>(open.size(), 1);
      if (open.empty() || random() % 5 < 2) {
        open.push_back(assign(balancer, story(random() % 4, 1 + random() % 300)));
        int& count = counts.at(open.back().replica);
        ASSERT_TRUE(count < max_running || std::ranges::min(counts) >= max_running) << "seed " << seed;
        ++count;
      } else if (random() % 2 == 0) {
        balancer.prefilled(*some);
      } else {
        --counts[some->replica];
        balancer.finished(*some);
        open.erase(some);
      }
    }

    for (const LoadBalancer::Assignment& assignment : open) balancer.finished(assignment);
    std::vector<int> turns(replicas);
    for (int turn = 0; turn < 2 * replicas; ++turn) ++turns[serve(balancer, story(0, 1)).replica];
    EXPECT_EQ(turns, std::vector(replicas, 2)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace moesaic
