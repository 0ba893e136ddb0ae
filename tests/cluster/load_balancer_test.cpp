#include "cluster/load_balancer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "sched/cache/kv_block.h"

namespace moesaic {
namespace {

constexpr int kRoomy = 1000;

Router router_of(int replicas, int seats = kRoomy, int cached_pages = kRoomy) {
  return Router(std::vector<Router::Replica>(replicas, {seats, cached_pages}));
}

// Prompts of different stories have no page in common.
Request story(int number, int length) {
  Request request{.prompt = std::vector<TokenId>(length)};
  std::iota(request.prompt.begin(), request.prompt.end(), number);
  return request;
}

Router::Assignment serve(Router& router, const Request& request) {
  const Router::Assignment assignment = router.assign(request);
  router.finished(assignment);
  return assignment;
}

TEST(Router, IdleReplicasTakeTurnsWithNewPrompts) {
  Router router = router_of(3);
  for (int number = 0; number < 9; ++number) EXPECT_EQ(serve(router, story(number, 40)).replica, number % 3);
}

TEST(Router, ALongPromptKeepsOthersAwayUntilItIsComputed) {
  Router router = router_of(2);
  Router::Assignment long_one = router.assign(story(0, 5000));
  for (int number = 1; number < 4; ++number) EXPECT_EQ(router.assign(story(number, 10)).replica, 1);
  router.prefilled(long_one);
  router.prefilled(long_one);
  EXPECT_EQ(router.assign(story(4, 10)).replica, 0);
}

TEST(Router, OnlyWhatTheCacheWouldGiveCountsAsCached) {
  Router router = router_of(2);
  EXPECT_EQ(serve(router, story(0, 48)).prefill_tokens, 48);
  EXPECT_EQ(serve(router, story(0, 49)).prefill_tokens, 1);
  EXPECT_EQ(serve(router, story(0, 48)).prefill_tokens, 16);

  Request salted = story(0, 49);
  salted.cache_salt = "other";
  Request scored = story(0, 49);
  scored.prompt_logprobs = 0;
  Request other_start = story(0, 49);
  other_start.prompt[0] = 7;
  for (const Request& request : {salted, scored, other_start})
    EXPECT_EQ(serve(router, request).prefill_tokens, 49);

  Router uncached = router_of(2, kRoomy, 0);
  for (int turn = 0; turn < 4; ++turn) EXPECT_EQ(serve(uncached, story(0, 49)).replica, turn % 2);
}

TEST(Router, ForgetsTheEndOfTheOldestPrefixFirst) {
  Router router(std::vector<Router::Replica>{{.seats = 1, .cached_pages = 4}, {.seats = 0}});
  serve(router, story(0, 49));
  serve(router, story(1, 33));
  EXPECT_EQ(serve(router, story(0, 49)).prefill_tokens, 17);
}

TEST(Router, ACachedPrefixGivesWayToLoadAndToFreeSeats) {
  const auto open_until_it_spills = [](int seats, int length) {
    Router router = router_of(2, seats);
    for (int open = 0;; ++open) {
      Router::Assignment assignment = router.assign(story(0, length));
      if (assignment.replica != 0) return open;
      router.prefilled(assignment);
    }
  };
  EXPECT_EQ(open_until_it_spills(kRoomy, 5 * Router::kSequenceTokens + 1), 5);
  EXPECT_EQ(open_until_it_spills(3, 10000), 3);
}

TEST(Router, EveryConversationStaysWhereItBegan) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Router router = router_of(2 + seed % 7);
    std::vector<int> lengths(12), homes(12, -1);
    for (int turn = 0; turn < 100; ++turn) {
      const int number = random() % lengths.size();
      const int cached = lengths[number] / kPageTokens * kPageTokens;
      lengths[number] += kPageTokens + random() % 40;
      const Router::Assignment assignment = serve(router, story(number, lengths[number]));
      if (homes[number] < 0) homes[number] = assignment.replica;
      ASSERT_EQ(assignment.replica, homes[number]) << "seed " << seed;
      ASSERT_EQ(assignment.prefill_tokens, lengths[number] - cached) << "seed " << seed;
    }
  }
}

TEST(Router, NoRequestWaitsBesideAFreeSeatAndNoWorkIsLeftOnTheBooks) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const int replicas = 1 + seed % 6;
    const int seats = 1 + random() % 5;
    Router router = router_of(replicas, seats, random() % 30);
    std::vector<Router::Assignment> open;
    std::vector<int> counts(replicas);
    for (int event = 0; event < 300; ++event) {
      const auto some = open.begin() + random() % std::max<std::size_t>(open.size(), 1);
      if (open.empty() || random() % 5 < 2) {
        open.push_back(router.assign(story(random() % 4, 1 + random() % 300)));
        int& count = counts.at(open.back().replica);
        ASSERT_TRUE(count < seats || std::ranges::min(counts) >= seats) << "seed " << seed;
        ++count;
      } else if (random() % 2 == 0) {
        router.prefilled(*some);
      } else {
        --counts[some->replica];
        router.finished(*some);
        open.erase(some);
      }
    }

    for (const Router::Assignment& assignment : open) router.finished(assignment);
    std::vector<int> turns(replicas);
    for (int turn = 0; turn < 2 * replicas; ++turn) ++turns[serve(router, story(0, 1)).replica];
    EXPECT_EQ(turns, std::vector(replicas, 2)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace moesaic
