#include "sched/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

namespace moesaic {
namespace {

constexpr int kVocabulary = 23;

// The fake model: its choice, and the "rank" that stands for a logprob, are a hash of the whole context.
SampledToken predict(std::span<const TokenId> context, std::uint64_t seed, TokenId given = -1) {
  std::uint64_t hash = seed;
  for (const TokenId token : context) hash = (hash + token + 1) * 0x9E3779B97F4A7C15;
  const auto bits = static_cast<std::int32_t>(hash >> 40);
  return {.token = given >= 0 ? given : bits % kVocabulary, .rank = bits};
}

struct Reply {
  std::vector<TokenId> tokens;
  std::vector<std::pair<TokenId, int>> prompt_scores;
  std::optional<FinishReason> finish;

  bool operator==(const Reply&) const = default;
};

// What the request must get, worked out with no scheduler.
Reply solo(const Request& request) {
  Reply reply{.finish = FinishReason::Length};
  std::vector<TokenId> context = request.prompt;
  for (std::size_t next = 1; request.prompt_logprobs && next < context.size(); ++next) {
    reply.prompt_scores.emplace_back(context[next], predict(std::span(context).first(next), 0).rank);
  }
  while (std::ssize(reply.tokens) < request.max_tokens && reply.finish != FinishReason::Stop) {
    context.push_back(predict(context, request.seed.value_or(0)).token);
    reply.tokens.push_back(context.back());
    if (std::ranges::count(request.stop_tokens, context.back()) > 0) reply.finish = FinishReason::Stop;
  }
  return reply;
}

Request request_of(int prompt_length, int max_tokens) {
  Request request{.prompt = std::vector<TokenId>(prompt_length), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  return request;
}

// Drives a scheduler with the fake model, which reads each context from the pages as a kernel would.
class Simulation {
 public:
  explicit Simulation(const SchedulerLimits& limits)
      : scheduler(limits), limits_(limits), slots_(std::size_t{kPageTokens} * limits.pages, -1) {}

  Scheduler scheduler;
  std::map<RequestId, Reply> replies;

  void step() {
    const Batch& batch = scheduler.next_batch();
    check_limits(batch);
    for (const Batch::Token& token : batch.tokens) slots_.at(token.slot) = token.id;
    std::vector<SampledToken> results;
    for (const auto& [row, request] : batch.outputs) {
      const std::vector<TokenId> context = context_of(batch, batch.tokens.at(row));
      EXPECT_TRUE(request.given_token >= 0 || request.position == std::ssize(context));
      results.push_back(predict(context, request.seed, request.given_token));
    }
    for (const auto& [id, update] : scheduler.commit(results)) record(replies[id], update);
  }

  int run_to_end() {
    int steps = 0;
    for (; !scheduler.idle() && steps < 10'000; ++steps) step();
    EXPECT_TRUE(scheduler.idle());
    EXPECT_EQ(scheduler.pages().used(), 0);
    return steps;
  }

 private:
  void check_limits(const Batch& batch) const {
    EXPECT_FALSE(batch.tokens.empty());
    EXPECT_LE(std::ssize(batch.tokens), limits_.max_step_tokens);
    EXPECT_LE(std::ssize(batch.page_tables), limits_.max_sequences);
    std::set<PageId> held;
    for (const std::span<const PageId> table : batch.page_tables) {
      for (const PageId page : table) EXPECT_TRUE(page < limits_.pages && held.insert(page).second) << page;
    }
    EXPECT_EQ(std::ssize(held), scheduler.pages().used());
    EXPECT_TRUE(std::ranges::is_sorted(batch.tokens, {}, [](const Batch::Token& token) {
      return std::pair(token.sequence, token.position);
    }));
  }

  std::vector<TokenId> context_of(const Batch& batch, const Batch::Token& token) const {
    const std::span<const PageId> table = batch.page_tables.at(token.sequence);
    std::vector<TokenId> context(token.position + 1);
    for (int at = 0; at <= token.position; ++at) {
      context[at] = slots_.at(table[at / kPageTokens] * kPageTokens + at % kPageTokens);
    }
    return context;
  }

  static void record(Reply& reply, const RequestUpdate& update) {
    EXPECT_FALSE(reply.finish);
    EXPECT_TRUE(update.prompt_logprobs.empty() || reply == Reply{});
    for (const SampledToken& score : update.prompt_logprobs) {
      reply.prompt_scores.emplace_back(score.token, score.rank);
    }
    for (const SampledToken& sampled : update.tokens) reply.tokens.push_back(sampled.token);
    reply.finish = update.finish;
  }

  SchedulerLimits limits_;
  std::vector<TokenId> slots_;
};

// Random arrivals, cancellations and drafts, on a small pool.
class Traffic {
 public:
  explicit Traffic(int seed) : random_(seed) {}

  // Returns the number of pre-emptions.
  std::int64_t run() {
    const int sequences = between(1, 6);
    const SchedulerLimits limits{sequences, sequences + between(0, 40), between(1, 7)};
    Simulation simulation(limits);
    for (RequestId id = 0; id < 60; ++id) {
      if (one_in(3)) add(simulation, id, limits.pages * kPageTokens);
      for (const auto& [other, wanted] : wanted_) interfere(simulation, other, wanted);
      if (!simulation.scheduler.idle()) simulation.step();
    }
    simulation.run_to_end();
    for (auto& [id, wanted] : wanted_) {
      const Reply& reply = simulation.replies[id];
      if (reply.finish == FinishReason::Abort) {
        wanted.tokens.resize(reply.tokens.size());
        if (reply.tokens.empty()) wanted.prompt_scores.clear();
        wanted.finish = FinishReason::Abort;
      }
      EXPECT_EQ(reply, wanted) << "request " << id;
    }
    return simulation.scheduler.preemptions();
  }

 private:
  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  bool one_in(int chances) { return between(1, chances) == 1; }

  void add(Simulation& simulation, RequestId id, int max_length) {
    Request request{.prompt = std::vector<TokenId>(between(1, std::min(max_length, 40))), .seed = id};
    std::ranges::generate(request.prompt, [&] { return between(0, kVocabulary - 1); });
    request.max_tokens = one_in(6) ? 0 : between(0, max_length - static_cast<int>(request.prompt.size()));
    if (one_in(2)) request.stop_tokens = {between(0, kVocabulary - 1)};
    if (one_in(2)) request.prompt_logprobs = 0;
    wanted_[id] = solo(request);
    simulation.scheduler.add(id, request);
  }

  void interfere(Simulation& simulation, RequestId id, const Reply& wanted) {
    Reply& reply = simulation.replies[id];
    if (one_in(100)) {
      EXPECT_EQ(simulation.scheduler.remove(id), !reply.finish);
      reply.finish = reply.finish.value_or(FinishReason::Abort);
    }
    if (reply.finish || !one_in(3)) return;
    std::vector<TokenId> drafts(between(1, 5));
    std::size_t at = reply.tokens.size();
    for (TokenId& draft : drafts) {
      draft = at < wanted.tokens.size() && !one_in(4) ? wanted.tokens[at] : between(0, kVocabulary - 1);
      ++at;
    }
    simulation.scheduler.propose(id, drafts);
  }

  std::mt19937 random_;
  std::map<RequestId, Reply> wanted_;
};

TEST(Scheduler, EveryReplyEqualsItsSoloRunInRandomTraffic) {
  std::int64_t preemptions = 0;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    preemptions += Traffic(seed).run();
  }
  EXPECT_GT(preemptions, 300);
}

TEST(Scheduler, AResumedRequestRecomputesWhatItHadGenerated) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 16, .pages = 6});
  const std::array requests{request_of(8, 60), request_of(3, 60)};
  simulation.scheduler.add(0, requests[0]);
  simulation.scheduler.add(1, requests[1]);
  for (int step = 0; step < 42; ++step) simulation.step();
  EXPECT_EQ(simulation.scheduler.preemptions(), 1);
  EXPECT_EQ(simulation.replies[1].tokens.size(), 41U);
  simulation.run_to_end();
  EXPECT_EQ(simulation.replies[0], solo(requests[0]));
  EXPECT_EQ(simulation.replies[1], solo(requests[1]));
}

TEST(Scheduler, AnAcceptedRunEndsAtTheStopTokenOrTheLimitWhicheverIsFirst) {
  const std::vector<TokenId> run = solo(request_of(5, 5)).tokens;
  for (const auto& [stop_at, length, reason] :
       {std::tuple(1, 2, FinishReason::Stop), std::tuple(4, 4, FinishReason::Length)}) {
    ASSERT_EQ(std::ranges::find(run, run[stop_at]) - run.begin(), stop_at);
    Request request = request_of(5, 4);
    request.stop_tokens = {run[stop_at]};
    Simulation simulation({.max_sequences = 1, .max_step_tokens = 32, .pages = 1});
    simulation.scheduler.add(0, request);
    simulation.scheduler.propose(0, run);
    EXPECT_EQ(simulation.run_to_end(), 1);
    EXPECT_EQ(simulation.replies[0],
              (Reply{.tokens = {run.begin(), run.begin() + length}, .finish = reason}));
  }
}

TEST(Scheduler, DraftsShortenAtTheContextLimit) {
  for (int prompt_length = 60; prompt_length < 64; ++prompt_length) {
    const Request request = request_of(prompt_length, 64 - prompt_length);
    // Spare pages, so that only the request's own limit can stop the drafts.
    Scheduler scheduler({.max_sequences = 1, .max_step_tokens = 128, .pages = 8});
    scheduler.add(0, request);
    scheduler.propose(0, {1, 2, 3});
    const Batch& batch = scheduler.next_batch();
    EXPECT_EQ(batch.tokens.back().position, 62);
    EXPECT_EQ(batch.page_tables[0].size(), 4U);
  }
}

TEST(Scheduler, ALongPromptDoesNotStallAnOlderReply) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 8, .pages = 16});
  simulation.scheduler.add(0, request_of(2, 30));
  simulation.scheduler.add(1, request_of(200, 1));
  for (int step = 0; step < 10; ++step) simulation.step();
  EXPECT_EQ(simulation.replies[0].tokens.size(), 10U);
}

TEST(PagePool, RefusesWithoutChangeAndReusesFreedPagesFirst) {
  PagePool pool(4);
  std::vector<PageId> first;
  std::vector<PageId> second;
  ASSERT_TRUE(pool.resize(first, kPageTokens + 1));
  EXPECT_FALSE(pool.resize(second, 2 * kPageTokens + 1));
  EXPECT_TRUE(second.empty());
  ASSERT_TRUE(pool.resize(first, kPageTokens));
  ASSERT_TRUE(pool.resize(second, 1));
  EXPECT_EQ(second, std::vector{1});
  EXPECT_EQ(pool.used(), 2);
}

}  // namespace
}  // namespace moesaic
