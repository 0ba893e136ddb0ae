#include "engine/step/engine_core.h"

#include <gmock/gmock.h>

#include <future>
#include <new>

#include "engine/fake_engine.h"
#include "support/allocation_failure.h"
#include "support/submission.h"

namespace moesaic {
namespace {

void expect_that_nothing_is_held(const FakeEngine& engine) {
  const SchedulerStats stats = engine.stats();
  EXPECT_EQ(stats.running + stats.waiting + stats.kv_blocks.used, 0);
}

TEST(EngineCore, AStepHasOneOutputAndShowsItsRequestsAsRunningFromItsStart) {
  FakeEngine engine(4);
  std::vector<int> running;
  engine.model.on_launch = [&] { running.push_back(engine.stats().running); };
  // Requests that a listener submits all arrive before the next step.
  std::promise<std::vector<Submission>> submitted;
  submit(engine, {.prompt = {5}, .max_tokens = 1}, [&] {
    std::vector<Submission> three(3);
    for (Submission& each : three) each = submit(engine, {.prompt = {5}, .max_tokens = 2});
    submitted.set_value(std::move(three));
  });
  for (Submission& each : submitted.get_future().get()) EXPECT_EQ(each.wait().tokens.size(), 2U);
  EXPECT_THAT(running, testing::ElementsAre(1, 3, 3));
  EXPECT_EQ(engine.max_updates, 3U);
  EXPECT_EQ(engine.stats().steps, 3);
  expect_that_nothing_is_held(engine);
}

TEST(EngineCore, TokensGoOutBeforeDraftingStarts) {
  // This drafter guesses right, and notes how many tokens the client has had by then.
  struct : Drafter {
    void draft(std::span<const DraftJob> jobs) override {
      sent_before_drafting.push_back(sent);
      if (jobs.front().wanted > 0) jobs.front().drafts->push_back(0);
    }
    int sent = 0;
    std::vector<int> sent_before_drafting;
  } drafter;
  {
    FakeEngine engine(1, &drafter);
    submit(engine, {.prompt = {5}, .max_tokens = 5}, [&] { ++drafter.sent; }).wait();
    expect_that_nothing_is_held(engine);
  }
  EXPECT_THAT(drafter.sent_before_drafting, testing::ElementsAre(1, 3, 5));
}

TEST(EngineCore, StepsRunAheadOnlyWhileTheDrafterPauses) {
  // The log has an l for each launch, a t for each token that goes out, and the drafter's calls.
  struct : Drafter {
    void draft(std::span<const DraftJob> /*jobs*/) override { log += "d "; }
    bool is_paused() const override { return observed < 2; }
    void keep_up(std::span<const DraftJob> /*jobs*/) override { log += 'k'; }
    void observe(std::span<const DraftJob> /*jobs*/) override {
      log += "o ";
      ++observed;
    }
    int observed = 0;
    std::string log;
  } drafter;
  {
    FakeEngine engine(1, &drafter, true);
    engine.model.on_launch = [&] { drafter.log += 'l'; };
    submit(engine, {.prompt = {5}, .max_tokens = 4}, [&] { drafter.log += 't'; }).wait();
  }
  EXPECT_EQ(drafter.log, "lklto klto td ltd ");
}

TEST(EngineCore, TokensGoOutBeforeALaunchThatWouldWait) {
  for (const bool waits : {false, true}) {
    std::string log;
    {
      FakeEngine engine(1, nullptr, true);
      engine.model.launch_waits = waits;
      engine.model.on_launch = [&] { log += 'l'; };
      submit(engine, {.prompt = {5}, .max_tokens = 3}, [&] { log += 't'; }).wait();
    }
    EXPECT_EQ(log, waits ? "ltltlt" : "lltltt");
  }
}

TEST(EngineCore, ARequestMayBeAbortedOrFailWhileItsNextRowIsInFlight) {
  int launches = 0;
  FakeEngine engine(1, nullptr, true);
  engine.model.on_launch = [&] {
    if (++launches == 3) engine.core.abort_request(1);
    if (launches == 6) fail("the device is lost");
  };
  EXPECT_EQ(submit(engine, {.prompt = {5}}).wait(), (Reply{{{0, 0}, {0, 0}}, FinishReason::Abort}));
  expect_that_nothing_is_held(engine);
  EXPECT_EQ(submit(engine, {.prompt = {5}}).wait(),
            (Reply{{{0, 0}}, FinishReason::Error, "the device is lost"}));
  expect_that_nothing_is_held(engine);
}

TEST(EngineCore, AMaskIsInTimeIfItIsBuiltWhileTheBackboneRuns) {
  // The mask needs the host to have polled the device several times.
  struct GatedConstraint final : TokenConstraint {
    bool fill_mask(std::span<std::uint32_t> /*mask*/) override {
      gate.get_future().wait_for(kPatience);
      return false;
    }
    bool accept(TokenId /*token*/) override { return true; }
    void take_back(int /*count*/) override {}
    std::promise<void> gate;
  };
  const auto constraint = std::make_shared<GatedConstraint>();
  int polls = 0;
  FakeEngine engine(1);
  engine.model.is_in_flight = [&] {
    if (++polls == 5) constraint->gate.set_value();
    return true;
  };
  EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 1, .constraint = constraint}).wait().tokens.size(),
            1U);
  EXPECT_EQ(engine.stats().steps, 1);
}

TEST(EngineCore, AFailedStepEndsEveryRequestThenAndLater) {
  std::promise<void> all_submitted;
  int steps = 0;
  FakeEngine engine(1);
  engine.model.on_launch = [&] {
    if (++steps < 3) return;
    all_submitted.get_future().wait();
    fail("the device is lost");
  };
  Submission running = submit(engine, {.prompt = {5}});
  Submission waiting = submit(engine, {.prompt = {5}});
  EXPECT_TRUE(engine.core.healthy());
  all_submitted.set_value();

  const Reply failure{.finish = FinishReason::Error, .error = "the device is lost"};
  EXPECT_EQ(running.wait(), (Reply{{{0, 0}, {0, 0}}, failure.finish, failure.error}));
  EXPECT_FALSE(engine.core.healthy());
  EXPECT_EQ(waiting.wait(), failure);
  EXPECT_EQ(submit(engine, {.prompt = {5}}).wait(), failure);
  EXPECT_EQ(steps, 3);
  expect_that_nothing_is_held(engine);
}

TEST(EngineCore, ADeviceThatFailsWhileTheEngineStopsIsNotAskedAgain) {
  for (const bool step_notices : {true, false}) {
    bool is_lost = false;
    FakeEngine engine(1);
    engine.model.read_expert_load = [&] {
      if (is_lost) fail("the device is lost");
      return ExpertCounts();
    };
    engine.model.on_launch = [&] {
      engine.core.request_stop();
      is_lost = true;
      if (step_notices) fail("the device is lost");
    };
    EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 9}).wait().finish, FinishReason::Abort);
  }
}

class FailedAllocation : public testing::Test {
 protected:
  void expect_that_the_engine_goes_on() {
    EXPECT_EQ(submit(engine, {.prompt = {5}, .max_tokens = 2}).wait().finish, FinishReason::Length);
    EXPECT_TRUE(engine.core.healthy());
    expect_that_nothing_is_held(engine);
  }

  const Reply out_of_memory{.finish = FinishReason::OutOfMemory, .error = "out of memory"};
  FakeEngine engine{4};
};

TEST_F(FailedAllocation, WhileARequestIsAdmittedFailsThatRequestAlone) {
  Submission refused;
  Submission next;
  std::promise<void> submitted;
  // The loop's next allocation after this listener is the scheduler's, for the first of these requests.
  engine.add_request({.prompt = {5}, .max_tokens = 1}, [&](const RequestUpdate&) {
    refused = submit(engine, {.prompt = {5}});
    next = submit(engine, {.prompt = {5}});
    submitted.set_value();
    failing_allocations = 1;
  });
  submitted.get_future().wait();
  EXPECT_EQ(refused.wait(), out_of_memory);
  EXPECT_EQ(next.wait().finish, FinishReason::Length);
  expect_that_the_engine_goes_on();
}

// With one token, the update that is lost is the last. With several failures, so are reports of the loss.
TEST_F(FailedAllocation, InAListenerFailsThatRequestAloneAndIsReportedOnceThereIsMemory) {
  for (const int max_tokens : {1, 50}) {
    for (int failures : {1, 4}) {
      std::promise<RequestUpdate> heard;
      engine.add_request({.prompt = {5}, .max_tokens = max_tokens}, [&](const RequestUpdate& update) {
        if (failures-- > 0) throw std::bad_alloc();
        heard.set_value(update);
      });
      EXPECT_EQ(submit(engine, {.prompt = {6}, .max_tokens = 2}).wait().tokens.size(), 2U);
      const RequestUpdate update = heard.get_future().get();
      EXPECT_EQ((Reply{.finish = update.finish.value(), .error = update.error}), out_of_memory);
      EXPECT_TRUE(update.tokens.empty());
      expect_that_the_engine_goes_on();
    }
  }
}

TEST_F(FailedAllocation, InTheSinkOnlyDelaysTheReportOfAReset) {
  std::promise<ResetId> reported;
  engine.takes_reset = [&, failures = 3](ResetId id) mutable {
    if (failures-- > 0) return false;
    reported.set_value(id);
    return true;
  };
  engine.core.reset_prefix_cache(7);
  EXPECT_EQ(reported.get_future().get(), 7U);
  expect_that_the_engine_goes_on();
}

TEST_F(FailedAllocation, WhileARequestIsAbortedStillEndsIt) {
  engine.model.read_expert_load = []() -> ExpertCounts { throw std::bad_alloc(); };
  std::promise<FinishReason> reason;
  engine.add_request({.prompt = {5}, .max_tokens = 50}, [&](const RequestUpdate& update) {
    if (!update.finish) return engine.core.abort_request(update.id);
    if (update.finish == FinishReason::Abort) throw std::bad_alloc();
    reason.set_value(*update.finish);
  });
  EXPECT_EQ(reason.get_future().get(), FinishReason::OutOfMemory);
  expect_that_the_engine_goes_on();
}

}  // namespace
}  // namespace moesaic
