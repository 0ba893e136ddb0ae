#include "engine/step/engine_core.h"

#include <gmock/gmock.h>

#include <future>
#include <new>

#include "support/allocation_failure.h"
#include "support/submission.h"

namespace moesaic {
namespace {

class FailedAllocation : public testing::Test {
 protected:
  void expect_that_the_loop_goes_on() {
    EXPECT_EQ(submit(loop, {.prompt = {5}, .max_tokens = 2}).wait().finish, FinishReason::Length);
    EXPECT_TRUE(loop.healthy());
    const EngineClient::Load load = loop.load();
    EXPECT_EQ(load.running + load.waiting + load.used_kv_blocks, 0);
  }

  const Reply out_of_memory{.finish = FinishReason::OutOfMemory, .error = "out of memory"};
  const std::vector<SampledToken> results{8};
  std::atomic<bool> counts_fail{false};
  EngineCore loop{
      {.max_sequences = 4, .max_step_tokens = 8, .kv_blocks = 8},
      [this](const Batch& batch, const auto&) { return std::span(results).first(batch.outputs.size()); },
      nullptr,
      {.read_expert_load = [this] {
        if (counts_fail) throw std::bad_alloc();
        return ExpertCounts();
      }}};
};

TEST_F(FailedAllocation, WhileARequestIsAdmittedFailsThatRequestAlone) {
  Submission refused;
  Submission next;
  std::promise<void> submitted;
  // The loop's next allocation after this listener is the scheduler's, for the first of these requests.
  loop.submit({.prompt = {5}, .max_tokens = 1}, [&](const RequestUpdate&) {
    refused = submit(loop, {.prompt = {5}});
    next = submit(loop, {.prompt = {5}});
    submitted.set_value();
    failing_allocations = 1;
  });
  submitted.get_future().wait();
  EXPECT_EQ(refused.wait(), out_of_memory);
  EXPECT_EQ(next.wait().finish, FinishReason::Length);
  expect_that_the_loop_goes_on();
}

// With one token, the update that is lost is the last. With several failures, so are reports of the loss.
TEST_F(FailedAllocation, InAListenerFailsThatRequestAloneAndIsReportedOnceThereIsMemory) {
  for (const int max_tokens : {1, 50}) {
    for (int failures : {1, 4}) {
      std::promise<RequestUpdate> heard;
      loop.submit({.prompt = {5}, .max_tokens = max_tokens}, [&](RequestUpdate update) {
        if (failures-- > 0) throw std::bad_alloc();
        heard.set_value(std::move(update));
      });
      EXPECT_EQ(submit(loop, {.prompt = {6}, .max_tokens = 2}).wait().tokens.size(), 2U);
      const RequestUpdate update = heard.get_future().get();
      EXPECT_EQ((Reply{.finish = update.finish.value(), .error = update.error}), out_of_memory);
      EXPECT_TRUE(update.tokens.empty());
      expect_that_the_loop_goes_on();
    }
  }
}

TEST_F(FailedAllocation, WhileARequestIsCancelledStillEndsIt) {
  counts_fail = true;
  std::promise<RequestId> id;
  std::promise<FinishReason> reason;
  id.set_value(loop.submit({.prompt = {5}, .max_tokens = 50},
                           [&, known = id.get_future().share()](const RequestUpdate& update) {
                             if (!update.finish) return loop.cancel(known.get());
                             if (update.finish == FinishReason::Abort) throw std::bad_alloc();
                             reason.set_value(*update.finish);
                           }));
  EXPECT_EQ(reason.get_future().get(), FinishReason::OutOfMemory);
  expect_that_the_loop_goes_on();
}

}  // namespace
}  // namespace moesaic
