#include "cluster/engine_client.h"

#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <future>
#include <thread>

#include "core/error.h"
#include "models/registry.h"
#include "program/passes/passes.h"
#include "program/passes/stages.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

constexpr int kContext = 4096;

std::filesystem::path tiny() { return test::tiny_checkpoint("qwen3-moe-w8a8-dynamic"); }

EngineOptions options() { return {.max_model_len = kContext, .max_num_seqs = 3, .threads = 1}; }

Request longest_request() { return {.prompt = {5}, .max_tokens = kContext - 1}; }

TEST(EngineClient, RefusesRequestsThatItCannotServeAndGoesOn) {
  EngineClient engine(tiny(), options());
  const std::vector<std::pair<Request, std::string>> refusals{
      {{}, "the prompt is empty"},
      {{.prompt = {5, -1}}, "token id -1"},
      {{.prompt = {engine.info().vocabulary_size}}, "outside the vocabulary"},
      {{.prompt = {5}, .max_tokens = -1}, "max_tokens"},
      {{.prompt = {5}, .max_tokens = kContext}, "maximum context length is 4096"},
      {{.prompt = {5}, .max_tokens = std::numeric_limits<int>::max()}, "maximum context length"},
      {{.prompt = {5}, .logprobs = kMaxTopLogprobs + 1}, "logprobs"},
      {{.prompt = {5}, .prompt_logprobs = -1}, "logprobs"},
      {{.prompt = {5}, .logit_bias = {{-1, 1}}}, "logit_bias has token id -1"},
      {{.prompt = {5}, .logit_bias = {{engine.info().vocabulary_size, 1}}}, "logit_bias"},
      {{.prompt = {5}, .allowed_tokens = {-1}}, "allowed_token_ids"},
      {{.prompt = {5}, .bad_words = {{}}}, "bad_words"},
      {{.prompt = {5}, .bad_words = {{1, -1}}}, "bad_words"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { submit(engine, refusal.first); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(refusal.second)));
  }
  EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 3}).wait().tokens.size(), 3U);
  EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 0}).wait(), Reply{.finish = FinishReason::Length});
}

// There are more requests than one launch of the lm_head holds, and each row must get its own edits and mask.
TEST(EngineClient, EachRowOfAStepGetsItsOwnRules) {
  EngineOptions wide = options();
  wide.max_num_seqs = 40;
  EngineClient engine(tiny(), wide);
  std::vector<Submission> open;
  for (TokenId token = 100; token < 140; ++token) {
    Request request{.prompt = {5}, .sampling = {.temperature = 0}, .max_tokens = 12};
    if (token % 2 == 0) {
      request.allowed_tokens = {token, token + 50};
      request.bad_words = {{token + 50}};
    } else {
      request.logit_bias = {{token, 100}};
    }
    open.push_back(submit(engine, request));
  }
  for (TokenId token = 100; token < 140; ++token) {
    EXPECT_THAT(open[token - 100].wait().tokens,
                testing::AllOf(testing::SizeIs(12), testing::Each(testing::Key(token))));
  }
}

struct BlockedConstraint final : TokenConstraint {
  bool fill_mask(std::span<std::uint32_t> /*mask*/) override {
    released.wait();
    return false;
  }
  bool accept(TokenId /*token*/) override { return true; }
  void take_back(int /*count*/) override {}

  std::promise<void> release;
  std::future<void> released = release.get_future();
};

TEST(EngineClient, AStuckGrammarMaskEndsTheEngineAndItsRequests) {
  std::promise<bool> ended;
  EngineClient engine(tiny(), {.max_model_len = 64, .step_stall_timeout_seconds = 1, .threads = 1},
                      {.ended = [&](bool failed) { ended.set_value(failed); }});
  const auto constraint = std::make_shared<BlockedConstraint>();
  Submission stuck = submit(engine, {.prompt = {5}, .constraint = constraint});
  EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 2}).wait().finish, FinishReason::Length);

  const std::string reason = "a grammar's mask has made no progress for 1 s (--step-stall-timeout)";
  EXPECT_EQ(stuck.wait(), (Reply{.finish = FinishReason::Error, .error = reason}));
  EXPECT_TRUE(ended.get_future().get());
  EXPECT_FALSE(engine.healthy());
  EXPECT_EQ(engine.failure(), reason);
  constraint->release.set_value();
}

TEST(EngineClient, AnAbortTakesEffectBeforeTheNextStep) {
  EngineClient engine(tiny(), options());
  std::promise<RequestId> id;
  Submission aborted = submit(engine, longest_request(), [&engine, known = id.get_future().share()] {
    engine.abort_request(known.get());
  });
  id.set_value(aborted.id);
  const Reply reply = aborted.wait();
  EXPECT_EQ(reply.finish, FinishReason::Abort);
  EXPECT_EQ(reply.tokens.size(), 1U);

  engine.abort_request(aborted.id);
  EXPECT_EQ(submit(engine, {.prompt = {5}}).wait().finish, FinishReason::Length);
  EXPECT_EQ(engine.stats(0).kv_blocks.used, 0);
  EXPECT_TRUE(engine.healthy());
}

TEST(EngineClient, DestructionAbortsRunningAndWaitingRequests) {
  std::array<Submission, 5> open{};
  std::atomic<bool> started{false};
  {
    EngineClient engine(tiny(), options());
    for (Submission& submission : open) {
      submission = submit(engine, longest_request(), [&] {
        started = true;
        started.notify_one();
      });
    }
    started.wait(false);
  }
  for (Submission& submission : open) EXPECT_EQ(submission.wait().finish, FinishReason::Abort);
}

TEST(EngineClient, RequestsFromManyThreadsGetTheBitsThatTheyGetAlone) {
  EngineClient engine(tiny(), options());
  const auto request = [](int i) {
    return Request{
        .prompt = std::vector<TokenId>(1 + 3 * i, 40 + i), .seed = i, .max_tokens = 8, .logprobs = 0};
  };
  std::array<Submission, 8> together{};
  {
    std::array<std::jthread, together.size()> clients;
    for (int i = 0; i < std::ssize(clients); ++i) {
      clients[i] = std::jthread([&, i] { together[i] = submit(engine, request(i)); });
    }
  }
  std::vector<Reply> replies(together.size());
  std::ranges::transform(together, replies.begin(), &Submission::wait);
  for (int i = 0; i < std::ssize(replies); ++i) EXPECT_EQ(replies[i], submit(engine, request(i)).wait());
}

TEST(EngineClient, RequestsWithoutASeedFollowTheEnginesSeed) {
  const auto two_replies = [](std::uint64_t seed) {
    EngineOptions seeded = options();
    seeded.seed = seed;
    EngineClient engine(tiny(), seeded);
    const Request request{.prompt = {5}, .sampling = {.temperature = 2}, .logprobs = 0};
    return std::array{submit(engine, request).wait(), submit(engine, request).wait()};
  };
  const std::array replies = two_replies(1);
  EXPECT_NE(replies[0], replies[1]);
  EXPECT_EQ(replies, two_replies(1));
  EXPECT_NE(replies, two_replies(2));
}

// Each stage ends in a barrier, which a decode step pays for in every layer.
TEST(EngineClient, AQwen3MoeLayerTakesTwelveStagesWhenFused) {
  Program program = open_model(tiny(), Config::read(tiny() / "config.json"), {}).program;
  const auto stages_between_attentions = [&] {
    const std::vector<Stage> stages = arrange_in_stages(program.buffers, program.graphs.front());
    const auto attends = [](const Stage& stage) {
      return std::ranges::any_of(stage.ops,
                                 [](const Op& op) { return std::holds_alternative<op::Attention>(op); });
    };
    const auto first = std::ranges::find_if(stages, attends);
    return std::find_if(first + 1, stages.end(), attends) - first;
  };
  EXPECT_EQ(stages_between_attentions(), 13);
  fuse_gated_matmuls(program);
  EXPECT_EQ(stages_between_attentions(), 12);
}

}  // namespace
}  // namespace moesaic
