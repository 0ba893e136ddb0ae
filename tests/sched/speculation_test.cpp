#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "sched/fake_model.h"
#include "sched/speculation/ngram_drafter.h"

namespace moesaic::test {
namespace {

// Guesses the rest of this reply.
auto guesses(const Request& request, const std::vector<TokenId>& reply) {
  return [reply, prompt = std::ssize(request.prompt)](const DraftJob& job) {
    return std::vector(reply.begin() + (std::ssize(job.tokens) - prompt), reply.end());
  };
}

// The first step gives one token, and the second would accept five.
TEST(Speculation, AnAcceptedRunEndsAtTheStopTokenOrTheLimitWhicheverIsFirst) {
  const std::vector<TokenId> run = solo(request_of(5, 6)).tokens;
  for (const auto& [stop_at, length, reason] :
       {std::tuple(2, 3, FinishReason::Stop), std::tuple(5, 5, FinishReason::Length)}) {
    ASSERT_EQ(std::ranges::find(run, run[stop_at]) - run.begin(), stop_at);
    Request request = request_of(5, 5);
    request.stop_tokens = {run[stop_at]};
    Simulation simulation({.max_sequences = 1, .max_step_tokens = 32, .kv_blocks = 1, .max_drafts = 5});
    simulation.guess = guesses(request, run);
    simulation.scheduler().add(0, request);
    EXPECT_EQ(simulation.run_to_end(), 2);
    EXPECT_EQ(simulation.replies[0],
              (Reply{.tokens = {run.begin(), run.begin() + length}, .finish = reason}));
  }
}

// The steps give 1, 4, 2, 1 and 4 tokens: only the run of drafts that reaches the forced token is cut short.
TEST(Speculation, DraftsGoOnUpToAForcedTokenAndAfterIt) {
  Request request = request_of(5, 12);
  const TokenId forced = (solo(request).tokens[7] + 1) % kVocabulary;
  request.forcer = std::make_shared<FakeForcer>(
      [&](auto reply) { return reply.size() == 7 ? std::optional(forced) : std::nullopt; });
  const Reply wanted = solo(request);
  std::vector<TokenId> drafts = wanted.tokens;
  drafts[7] = solo(request_of(5, 12)).tokens[7];
  Simulation simulation({.max_sequences = 1, .max_step_tokens = 32, .kv_blocks = 2, .max_drafts = 3});
  simulation.guess = guesses(request, drafts);
  simulation.scheduler().add(0, request);
  EXPECT_EQ(simulation.run_to_end(), 5);
  EXPECT_EQ(simulation.replies[0], wanted);
}

TEST(Speculation, DraftsShortenAtTheContextLimit) {
  for (int prompt_length = 59; prompt_length < 64; ++prompt_length) {
    const Request request = request_of(prompt_length, 64 - prompt_length);
    // There are spare KV blocks, so that only the request's own limit can stop the drafts.
    Simulation simulation({.max_sequences = 1, .max_step_tokens = 128, .kv_blocks = 8, .max_drafts = 3},
                          true);
    simulation.guess = [&](const DraftJob& job) {
      EXPECT_EQ(job.wanted, 62 - prompt_length);
      EXPECT_EQ(job.tables.full.size(), 4U);
      return guesses(request, solo(request).tokens)(job);
    };
    simulation.scheduler().add(0, request);
    int last_position = simulation.step().tokens.back().position;
    if (prompt_length < 63) last_position = simulation.step().tokens.back().position;
    EXPECT_EQ(last_position, 62);
    EXPECT_EQ(simulation.replies[0], solo(request));
  }
}

TEST(Speculation, AWrongDraftThatBreaksTheConstraintDoesNotFailTheReply) {
  static constexpr TokenId kCostly = 3;
  const auto constrained = [](const FakeConstraint::Rule& rule) {
    Request request = request_of(5, 12);
    request.logit_bias = {{kCostly, -100}};
    request.constraint = std::make_shared<FakeConstraint>(rule);
    return request;
  };
  const Request request = constrained([](std::span<const TokenId> reply, TokenId /*next*/) {
    if (std::ranges::count(reply, kCostly) > 0) throw std::runtime_error("too complex");
    return true;
  });
  Simulation simulation({.max_sequences = 1, .max_step_tokens = 32, .kv_blocks = 2, .max_drafts = 3});
  int drafts = 0;
  simulation.guess = [&](const DraftJob& job) {
    drafts += job.wanted;
    return std::vector(job.wanted, kCostly);
  };
  simulation.scheduler().add(0, request);
  simulation.run_to_end();
  EXPECT_EQ(simulation.replies[0], solo(constrained([](auto /*reply*/, TokenId /*next*/) { return true; })));
  EXPECT_EQ(drafts, 3);
}

TEST(Speculation, DefaultDraftsLeaveRoomForAPromptThatCannotBeChunked) {
  Simulation simulation({.max_sequences = 2,
                         .max_step_tokens = 32,
                         .kv_blocks = 8,
                         .chunked_prefill = false,
                         .max_drafts = 8,
                         .adaptive_drafts = true});
  simulation.guess = [](const DraftJob& job) { return std::vector(job.wanted, 0); };
  simulation.scheduler().add(0, request_of(4, 20));
  simulation.step();
  simulation.scheduler().add(1, request_of(29, 2));
  EXPECT_EQ(simulation.step().block_tables.size(), 2U);
}

TEST(Speculation, DraftsNeverPreemptASequence) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 64, .kv_blocks = 3, .max_drafts = 5}, true);
  simulation.guess = [](const DraftJob& job) { return std::vector(job.wanted, 0); };
  // The first request wants the last KV block for drafts just as the second needs it for a token.
  simulation.scheduler().add(0, request_of(13, 9));
  simulation.scheduler().add(1, request_of(16, 2));
  simulation.run_to_end();
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 0);
}

// This constraint acts like a grammar that starts where reasoning ends: after a marker comes an opening
// token, and never again.
TEST(Speculation, AConstraintKeepsItsPlaceWhenItStartsWithinAnAcceptedRun) {
  Request request = request_of(5, 8);
  const TokenId marker = solo(request).tokens[1];
  constexpr TokenId kOpening = kVocabulary - 1;
  const auto rule = [marker](std::span<const TokenId> reply, TokenId next) {
    const auto start = std::ranges::find(reply, marker);
    return start == reply.end() || (next == kOpening) == (start + 1 == reply.end());
  };
  request.constraint = std::make_shared<FakeConstraint>(rule);
  const Reply wanted = solo(request);
  ASSERT_EQ(wanted.tokens[2], kOpening);
  const TokenId unlikely = wanted.tokens[3] == 0 ? 1 : 0;

  // The third draft is right, is rejected, or is one that the constraint refuses.
  for (const auto& [third, verified, accepted] :
       {std::tuple(wanted.tokens[3], 3, 3), std::tuple(unlikely, 3, 2), std::tuple(kOpening, 2, 2)}) {
    request.constraint = std::make_shared<FakeConstraint>(rule);
    Simulation simulation({.max_sequences = 1, .max_step_tokens = 32, .kv_blocks = 1, .max_drafts = 3});
    simulation.guess = [marker, third = third](const DraftJob&) {
      return std::vector{marker, kOpening, third};
    };
    simulation.scheduler().add(0, request);
    simulation.step();
    simulation.step();
    const SchedulerStats stats = simulation.scheduler().stats();
    EXPECT_EQ(stats.drafts, 1);
    EXPECT_EQ(stats.draft_tokens, verified);
    EXPECT_EQ(stats.accepted_by_position,
              (std::array<std::int64_t, kMaxDraftTokens>{1, 1, accepted == 3 ? 1 : 0}));
    EXPECT_EQ(stats.accepted_tokens, accepted);
    simulation.run_to_end();
    EXPECT_EQ(simulation.replies[0], wanted);
  }
}

TEST(NgramDrafter, ContinuesTheLatestOccurrenceOfTheLongestEnding) {
  const auto drafts_for = [](const std::vector<TokenId>& tokens, int shortest, int longest) {
    std::vector<TokenId> drafts;
    const DraftJob job{.tokens = tokens, .wanted = 3, .drafts = &drafts};
    NgramDrafter(shortest, longest).draft({&job, 1});
    return drafts;
  };
  const std::vector tokens{1, 2, 3, 4, 5, 6, 2, 3, 7, 8, 9, 1, 2, 3};
  EXPECT_EQ(drafts_for(tokens, 1, 5), (std::vector{4, 5, 6}));
  EXPECT_EQ(drafts_for(tokens, 1, 2), (std::vector{7, 8, 9}));
  EXPECT_TRUE(drafts_for(tokens, 4, 5).empty());
  EXPECT_EQ(drafts_for({1, 2, 1, 2}, 2, 2), (std::vector{1, 2, 1}));
  EXPECT_TRUE(drafts_for({1}, 1, 1).empty());
}

}  // namespace
}  // namespace moesaic::test
