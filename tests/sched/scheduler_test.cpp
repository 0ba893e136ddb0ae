#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "sched/fake_model.h"

namespace moesaic::test {
namespace {

// This class makes random limits, requests, aborts, drafts and resets of the prefix cache, on a small pool.
class Traffic {
 public:
  struct Layers {
    bool windowed, recurrent;
  };

  Traffic(int seed, Layers layers, bool async) : random_(seed), layers_(layers), async_(async) {}

  int small_steps = 0;
  int late_masks = 0;
  int busy_resets = 0;
  int placeholders = 0;
  int aborts_in_flight = 0;

  SchedulerStats run() {
    const SchedulerLimits limits = random_limits();
    Simulation simulation(limits, one_in(2));
    simulation.guess = [this](const DraftJob& job) { return guess(job); };
    simulation.builds_masks = [this, chances = between(1, 6)](MaskJob::Owner) { return one_in(chances); };
    const bool resets = one_in(3);
    for (RequestId id = 0; id < 60; ++id) {
      if (resets && one_in(8)) {
        busy_resets += simulation.scheduler().running() > 0 ? 1 : 0;
        simulation.reset_prefix_cache(id);
      }
      if (async_ && one_in(simulation.drafter_is_paused ? 12 : 6))
        simulation.drafter_is_paused = !simulation.drafter_is_paused;
      if (one_in(3)) add(simulation, id, limits.kv_blocks * kKvBlockSize);
      for (const auto& [other, request] : requests_) {
        if (one_in(100)) cancel(simulation, other);
      }
      if (!simulation.scheduler().idle()) simulation.step(one_in(2));
    }
    small_steps = simulation.small_steps;
    simulation.run_to_end();
    late_masks = simulation.late_masks;
    placeholders = simulation.placeholders;
    for (const auto& [id, request] : requests_) check(simulation.replies[id], id);
    // No KV block was lost or is still held, if the longest request can have them all.
    simulation.serve(request_of(limits.kv_blocks * kKvBlockSize - 1, 1));
    return simulation.scheduler().stats();
  }

 private:
  static constexpr int kLongBlocks = 14;

  int between(int min, int max) { return std::uniform_int_distribution(min, max)(random_); }
  bool one_in(int chances) { return between(1, chances) == 1; }
  TokenId token() { return between(0, kVocabulary - 1); }
  float eighths(int min, int max) { return static_cast<float>(between(min, max)) / 8; }
  std::vector<TokenId> tokens(int count) {
    std::vector<TokenId> drawn(count);
    for (TokenId& each : drawn) each = token();
    return drawn;
  }

  SchedulerLimits random_limits() {
    SchedulerLimits limits{.max_sequences = between(1, 6), .kv_blocks = between(1, 7)};
    // Snapshots are protected only after many tokens.
    if (layers_.recurrent && one_in(4)) limits.kv_blocks += kLongBlocks;
    limits.chunked_prefill = !one_in(5);
    limits.max_step_tokens =
        limits.chunked_prefill ? limits.max_sequences + between(0, 40) : limits.kv_blocks * kKvBlockSize;
    limits.max_chunk_tokens = one_in(3) ? between(1, 20) : 0;
    limits.by_priority = one_in(2);
    limits.prefix_caching = !one_in(4);
    limits.max_drafts = between(0, 5);
    limits.async_scheduling = async_;
    if (layers_.windowed) {
      limits.window = between(1, 40);
      limits.window_blocks = peak_window_blocks(limits, limits.kv_blocks * kKvBlockSize) + between(0, 6);
    }
    if (layers_.recurrent) limits.state_slots = limits.max_sequences + between(0, 16);
    return limits;
  }

  // The prompt starts as some earlier sequence does, so that prefixes are shared up to every length.
  std::vector<TokenId> random_prompt(int length) {
    std::vector<TokenId> prompt = tokens(length);
    if (sequences_.empty()) return prompt;
    const std::vector<TokenId>& earlier = sequences_[between(0, static_cast<int>(sequences_.size()) - 1)];
    const int common = one_in(2) ? length : between(0, std::max(3, length / kKvBlockSize)) * kKvBlockSize;
    std::copy_n(earlier.begin(), std::min({common, length, static_cast<int>(earlier.size())}),
                prompt.begin());
    return prompt;
  }

  void add_rules(Request& request) {
    if (one_in(3)) request.penalties.repetition = eighths(4, 16);
    if (one_in(3)) request.penalties.presence = eighths(-8, 8);
    if (one_in(3)) request.penalties.frequency = eighths(-2, 8);
    if (one_in(3))
      request.logit_bias = {{between(0, 9), eighths(-16, 16)}, {between(10, 36), eighths(0, 16)}};
    if (one_in(3)) request.allowed_tokens = tokens(between(1, 9));
    if (one_in(3)) request.min_tokens = between(0, request.max_tokens);
    // The bad words are ones that the reply would otherwise have.
    for (int words = between(0, 2); words > 0; --words) {
      const std::vector<TokenId> reply = solo(request).tokens;
      if (reply.size() < 4) break;
      const auto word = reply.begin() + between(0, static_cast<int>(reply.size()) - 3);
      request.bad_words.emplace_back(word, word + between(1, 3));
    }
  }

  void add_constraint(Request& request) {
    const auto constraint = std::make_shared<FakeConstraint>(
        [step = between(2, 4)](std::span<const TokenId> reply, TokenId next) {
          return reply.size() % 3 == 0 || (reply.back() + next) % step == 0;
        });
    // Either side may be the smaller one.
    if (one_in(2))
      constraint->discouraged_mask.assign(mask_words(kVocabulary), one_in(2) ? 0x11111111 : 0x77777777);
    request.constraint = constraint;
  }

  // Whether a token is forced depends on the one before it, which may be a draft.
  void add_forcer(Request& request) {
    request.forcer = std::make_shared<FakeForcer>(
        [forced = token(), step = between(2, 6)](std::span<const TokenId> reply) {
          const TokenId last = reply.empty() ? forced : reply.back();
          return (reply.size() + last) % step == 0 ? std::optional(forced) : std::nullopt;
        });
  }

  void add(Simulation& simulation, RequestId id, int max_length) {
    const int longest = max_length > kLongBlocks * kKvBlockSize ? max_length - 40 : 60;
    const int length = between(1, one_in(4) ? 4 : std::min(max_length, longest));
    Request request{.prompt = random_prompt(length), .seed = id, .priority = between(-1, 1)};
    request.max_tokens = one_in(6) ? 0 : between(0, std::min(max_length - length, 40));
    if (one_in(2)) request.stop_tokens = tokens(between(1, 3));
    if (one_in(4)) request.prompt_logprobs = 0;
    if (one_in(8)) request.cache_salt = "salt";
    if (one_in(2)) request.group = 2 + request.priority;  // A group has one priority.
    if (one_in(3)) add_constraint(request);
    if (one_in(4)) add_forcer(request);
    if (one_in(3)) add_rules(request);

    wanted_[id] = solo(request);
    std::vector<TokenId>& sequence = sequences_.emplace_back(request.prompt);
    sequence.insert(sequence.end(), wanted_[id].tokens.begin(), wanted_[id].tokens.end());
    requests_[id] = request;
    simulation.scheduler().add(id, request);
  }

  void cancel(Simulation& simulation, RequestId id) {
    Reply& reply = simulation.replies[id];
    Scheduler& scheduler = simulation.scheduler();
    const int running_in_flight = scheduler.has_open_step() ? scheduler.running() : 0;
    EXPECT_EQ(scheduler.remove(id).has_value(), !reply.finish);
    aborts_in_flight += scheduler.running() < running_in_flight ? 1 : 0;
    reply.finish = reply.finish.value_or(FinishReason::Abort);
  }

  // A request's seed is its id.
  std::vector<TokenId> guess(const DraftJob& job) {
    const std::vector<TokenId>& truth = wanted_.at(job.seed).tokens;
    std::size_t at = job.tokens.size() - requests_.at(job.seed).prompt.size();
    std::vector<TokenId> drafts(between(0, 5));
    for (TokenId& draft : drafts) {
      draft = at < truth.size() && !one_in(4) ? truth[at] : token();
      ++at;
    }
    return drafts;
  }

  void check(const Reply& reply, RequestId id) {
    Reply& wanted = wanted_[id];
    if (reply.finish == FinishReason::Abort) {
      wanted.tokens.resize(reply.tokens.size());
      if (reply.tokens.empty()) wanted.prompt_scores.clear();
      wanted.finish = FinishReason::Abort;
    }
    EXPECT_EQ(reply, wanted) << "request " << id;
  }

  std::mt19937 random_;
  Layers layers_;
  bool async_;
  std::map<RequestId, Request> requests_;
  std::map<RequestId, Reply> wanted_;
  std::vector<std::vector<TokenId>> sequences_;
};

void expect_solo_replies_in_random_traffic(Traffic::Layers layers, int seeds, bool async = false) {
  SchedulerStats sum;
  std::int64_t accepted = 0;
  int small_steps = 0;
  int late_masks = 0;
  int busy_resets = 0;
  int placeholders = 0;
  int aborts_in_flight = 0;
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed, layers, async);
    const SchedulerStats stats = traffic.run();
    small_steps += traffic.small_steps;
    late_masks += traffic.late_masks;
    busy_resets += traffic.busy_resets;
    placeholders += traffic.placeholders;
    aborts_in_flight += traffic.aborts_in_flight;
    sum.preemptions += stats.preemptions;
    sum.prefix_hits += stats.prefix_hits;
    for (const std::int64_t count : stats.accepted_by_position) accepted += count;
  }
  EXPECT_GT(sum.preemptions, seeds / 2);
  EXPECT_GT(sum.prefix_hits, seeds / 2 * kKvBlockSize);
  EXPECT_GT(accepted, (async ? 2 : 5) * seeds);  // The drafter is mostly paused with async scheduling.
  EXPECT_GT(small_steps, seeds / 20);
  EXPECT_GT(late_masks, 25 * seeds);
  EXPECT_GT(busy_resets, seeds);
  if (!async) return;
  EXPECT_GT(placeholders, 20 * seeds);
  EXPECT_GT(aborts_in_flight, seeds / 10);
}

TEST(Scheduler, EveryReplyEqualsItsSoloRunInRandomTraffic) {
  expect_solo_replies_in_random_traffic({false, false}, 400);
}
TEST(Scheduler, SoDoesItWithASlidingWindow) { expect_solo_replies_in_random_traffic({true, false}, 150); }
TEST(Scheduler, SoDoesItWithRecurrentState) { expect_solo_replies_in_random_traffic({false, true}, 150); }
TEST(Scheduler, SoDoesItWithAllThreeCacheGroups) { expect_solo_replies_in_random_traffic({true, true}, 150); }

TEST(Scheduler, SoDoesItWithAsyncScheduling) {
  expect_solo_replies_in_random_traffic({false, false}, 300, true);
  expect_solo_replies_in_random_traffic({true, false}, 150, true);
  expect_solo_replies_in_random_traffic({false, true}, 150, true);
  expect_solo_replies_in_random_traffic({true, true}, 150, true);
}

TEST(Scheduler, AResumedRequestRecomputesWhatItHadGenerated) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 16, .kv_blocks = 6});
  const std::array requests{request_of(8, 60), request_of(3, 60)};
  simulation.scheduler().add(0, requests[0]);
  simulation.scheduler().add(1, requests[1]);
  for (int step = 0; step < 42; ++step) simulation.step();
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 1);
  EXPECT_EQ(simulation.replies[1].tokens.size(), 41U);
  simulation.run_to_end();
  EXPECT_EQ(simulation.replies[0], solo(requests[0]));
  EXPECT_EQ(simulation.replies[1], solo(requests[1]));
}

TEST(Scheduler, ALongPromptDoesNotStallAnOlderReply) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 8, .kv_blocks = 16});
  simulation.scheduler().add(0, request_of(2, 30));
  simulation.scheduler().add(1, request_of(200, 1));
  for (int step = 0; step < 10; ++step) simulation.step();
  EXPECT_EQ(simulation.replies[0].tokens.size(), 10U);
}

TEST(Scheduler, TheThresholdLetsAShortPromptOvertakeALongOne) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 16, .max_chunk_tokens = 20});
  simulation.scheduler().add(0, request_of(200, 1));
  simulation.scheduler().add(1, request_of(5, 1));
  EXPECT_EQ(simulation.step().tokens.size(), 25U);
  EXPECT_EQ(simulation.replies[1].finish, FinishReason::Length);
  EXPECT_EQ(simulation.run_to_end(), 9);
}

TEST(Scheduler, WithoutChunksAPromptWaitsForAStepWithRoom) {
  Simulation simulation(
      {.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 4, .chunked_prefill = false});
  simulation.scheduler().add(0, request_of(20, 5));
  simulation.scheduler().add(1, request_of(20, 5));
  EXPECT_EQ(simulation.step().tokens.size(), 20U);
  EXPECT_EQ(simulation.step().tokens.size(), 21U);
}

TEST(Scheduler, TheLowestPriorityValueGoesFirstOnlyUnderThatPolicy) {
  for (const bool by_priority : {false, true}) {
    Simulation simulation(
        {.max_sequences = 1, .max_step_tokens = 8, .kv_blocks = 1, .by_priority = by_priority});
    const std::array priorities{3, -1, 0, -1};
    for (RequestId id = 0; id < priorities.size(); ++id) {
      simulation.scheduler().add(
          id, {.prompt = {static_cast<TokenId>(id)}, .max_tokens = 1, .priority = priorities[id]});
    }
    std::vector<TokenId> order;
    while (!simulation.scheduler().idle()) order.push_back(simulation.step().tokens.front().id);
    EXPECT_EQ(order, (by_priority ? std::vector{1, 3, 2, 0} : std::vector{0, 1, 2, 3}));
  }
}

TEST(Scheduler, TheLeastUrgentSequenceIsPreemptedEvenIfItIsOlder) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 2, .by_priority = true});
  simulation.scheduler().add(0, {.prompt = {1}, .max_tokens = 30, .priority = 1});
  simulation.step();
  simulation.scheduler().add(1, {.prompt = {2}, .max_tokens = 30});
  for (int step = 0; step < 30; ++step) simulation.step();
  EXPECT_EQ(simulation.replies[1].finish, FinishReason::Length);
  EXPECT_EQ(simulation.replies[0].tokens.size(), 16U);
}

TEST(Scheduler, OnlyARequestThatHasRunHasATimeOfScheduling) {
  Simulation simulation({.max_sequences = 1, .max_step_tokens = 8, .kv_blocks = 4});
  simulation.scheduler().add(0, request_of(20, 1));
  simulation.scheduler().add(1, request_of(20, 1));
  const auto before = std::chrono::steady_clock::now();
  simulation.step();
  const auto after = std::chrono::steady_clock::now();
  simulation.step();
  const auto scheduled = simulation.scheduler().remove(0).value().scheduled.value();
  EXPECT_TRUE(before <= scheduled && scheduled <= after);
  EXPECT_FALSE(simulation.scheduler().remove(1).value().scheduled);
}

TEST(Scheduler, ARequestWithoutRulesHasNoEditsAndNoMask) {
  Simulation simulation({.max_sequences = 1, .max_step_tokens = 8, .kv_blocks = 1});
  simulation.scheduler().add(0, {.prompt = {1}, .max_tokens = 3, .stop_tokens = {2}});
  const Batch& batch = simulation.step();
  EXPECT_TRUE(batch.edits.empty() && batch.masks.empty());
}

TEST(Scheduler, AConstraintThatThrowsOrLeavesNoTokenEndsOnlyItsOwnRequest) {
  const std::array<FakeConstraint::Rule, 2> rules{
      [](std::span<const TokenId> reply, TokenId) { return reply.size() < 3; },
      [](std::span<const TokenId> reply, TokenId) {
        return reply.size() < 3 ? true : throw std::runtime_error("lost");
      }};
  for (const FakeConstraint::Rule& rule : rules) {
    Simulation simulation({.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 4});
    Request request = request_of(5, 10);
    simulation.scheduler().add(1, request);
    const Reply whole = solo(request);
    request.constraint = std::make_shared<FakeConstraint>(rule);
    simulation.scheduler().add(0, request);
    simulation.run_to_end();
    EXPECT_EQ(simulation.replies[0], (Reply{.tokens = {whole.tokens.begin(), whole.tokens.begin() + 3},
                                            .finish = FinishReason::Unsatisfiable}));
    EXPECT_EQ(simulation.replies[1], whole);
  }
}

TEST(Scheduler, AFailedAllocationEndsOnlyItsOwnRequest) {
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 4});
  Request request = request_of(5, 10);
  simulation.scheduler().add(1, request);
  request.constraint =
      std::make_shared<FakeConstraint>([](auto, TokenId) -> bool { throw std::bad_alloc(); });
  simulation.scheduler().add(0, request);
  simulation.run_to_end();
  EXPECT_EQ(simulation.replies[0], Reply{.finish = FinishReason::OutOfMemory});
  EXPECT_EQ(simulation.replies[1], solo(request_of(5, 10)));
}

TEST(Scheduler, NonFiniteLogitsEndTheirRequestButNotIfTheyFollowAWrongDraft) {
  const Request request = request_of(5, 8);
  const Reply whole = solo(request);
  TokenId unused = 5;
  while (std::ranges::count(whole.tokens, unused) > 0) ++unused;
  Simulation simulation({.max_sequences = 2, .max_step_tokens = 32, .kv_blocks = 4, .max_drafts = 2});
  simulation.poison = unused;
  simulation.guess = [&](const DraftJob&) { return std::vector{unused, unused}; };
  simulation.scheduler().add(0, {.prompt = {1, unused, 2}, .max_tokens = 0, .prompt_logprobs = 0});
  simulation.scheduler().add(1, {.prompt = {1}, .max_tokens = 3, .allowed_tokens = {unused}});
  simulation.serve(request);
  EXPECT_EQ(simulation.replies[0], Reply{.finish = FinishReason::Error});
  EXPECT_EQ(simulation.replies[1], (Reply{.tokens = {unused}, .finish = FinishReason::Error}));
}

}  // namespace
}  // namespace moesaic::test
