#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <optional>

#include "cluster/engine_client.h"
#include "support/cluster_helpers.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

// The head and a headless node, in this process, have one replica each.
class ResetAcrossNodes : public testing::Test {
 protected:
  ResetAcrossNodes() {
    const int port = comm::free_port();
    comm::in_parallel(2, [&](std::size_t node) {
      EngineOptions options{.max_model_len = 2048, .max_num_seqs = 2, .threads = 1};
      options.parallel = {.data_parallel_size = 2,
                          .first_replica = static_cast<int>(node),
                          .headless = node == 1,
                          .rpc_port = port,
                          .secret = "a secret of this test alone"};
      (node == 0 ? head : headless).emplace(test::tiny_checkpoint("qwen3-moe-w8a8-dynamic"), options);
    });
  }

  static Request request_from(TokenId token, int max_tokens) {
    return {.prompt = std::vector(40, token), .seed = 1, .max_tokens = max_tokens, .logprobs = 0};
  }

  std::int64_t hits() { return head->stats(0).prefix_hits + head->stats(1).prefix_hits; }

  // Returns how many tokens the request found in the cache.
  std::int64_t serve(TokenId token) {
    const std::int64_t before = hits();
    EXPECT_EQ(submit(*head, request_from(token, 1)).wait().finish, FinishReason::Length);
    return hits() - before;
  }

  // A second call of the listener would throw.
  static std::future<bool> reset(EngineClient& engine) {
    const auto promise = std::make_shared<std::promise<bool>>();
    std::future<bool> outcome = promise->get_future();
    engine.reset_prefix_cache([promise](bool done) { promise->set_value(done); });
    return outcome;
  }

  std::optional<EngineClient> headless, head;
};

// After a reset the replicas take turns, so each order sends the prompts to one of their two placements.
TEST_F(ResetAcrossNodes, EmptiesTheCacheOfEveryReplica) {
  for (const std::array<TokenId, 2>& order : {std::array{5, 6}, {5, 6}, {6, 5}}) {
    for (const TokenId token : order) EXPECT_EQ(serve(token), 0);
    for (const TokenId token : order) EXPECT_EQ(serve(token), 32);
    EXPECT_TRUE(reset(*head).get());
  }
  for (const int replica : {0, 1}) EXPECT_EQ(head->stats(replica).prefix_hits, 3 * 32);
}

TEST_F(ResetAcrossNodes, LeavesRunningRequestsUnharmed) {
  std::atomic<int> resets{0};
  const auto run_both = [&](const std::function<void()>& on_token) {
    std::array open{submit(*head, request_from(5, 60), on_token),
                    submit(*head, request_from(6, 60), on_token)};
    return std::array{open[0].wait(), open[1].wait()};
  };
  const std::array disturbed =
      run_both([&] { head->reset_prefix_cache([&](bool done) { resets += done ? 1 : 0; }); });
  EXPECT_TRUE(comm::eventually([&] { return resets == 2 * 60; }));
  EXPECT_EQ(disturbed, run_both([] {}));
}

TEST_F(ResetAcrossNodes, FailsOnAHeadlessNodeAndOnceANodeIsLost) {
  EXPECT_FALSE(reset(*headless).get());
  headless.reset();
  EXPECT_FALSE(reset(*head).get());
}

}  // namespace
}  // namespace moesaic
