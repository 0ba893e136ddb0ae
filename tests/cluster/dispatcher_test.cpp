#include "cluster/dispatcher.h"

#include <gtest/gtest.h>

#include <array>
#include <new>

namespace moesaic {
namespace {

// This replica never answers by itself, like one that is stuck in the network.
struct SilentReplica final : Replica {
  void add_request(RequestId id, Request request) override {
    if (is_full) throw std::bad_alloc();
    ids.push_back(id);
    seeds.push_back(request.seed.value());
  }
  void abort_request(RequestId id) override { aborted.push_back(id); }
  void reset_prefix_cache(ResetId id) override {
    if (is_full) throw std::bad_alloc();
    resets.push_back(id);
  }
  int total_kv_blocks() const override { return 9; }

  bool is_full = false;
  std::vector<RequestId> ids;
  std::vector<std::uint64_t> seeds;
  std::vector<RequestId> aborted;
  std::vector<ResetId> resets;
};

class TwoReplicas : public testing::Test {
 protected:
  TwoReplicas() { dispatcher.open({{2, &second}, {5, &fifth}}, {.max_sequences = 4}); }

  RequestId submit() {
    const auto listen = [this, log = heard](RequestUpdate update) {
      if (update.id == without_memory) throw std::bad_alloc();
      log->push_back(std::move(update));
    };
    const RequestHandle handle = dispatcher.add_request({.prompt = {1}}, listen);
    chosen_replicas.push_back(handle.replica);
    return handle.id;
  }

  // Returns the updates that were left.
  std::vector<RequestUpdate> deliver(StepOutput output) {
    dispatcher.deliver(output);
    return output.updates;
  }

  void reset() {
    dispatcher.reset_prefix_cache([this](bool done) { resets.push_back(done); });
  }

  SilentReplica second, fifth;
  Dispatcher dispatcher{0};
  const std::shared_ptr<std::vector<RequestUpdate>> heard = std::make_shared<std::vector<RequestUpdate>>();
  std::optional<RequestId> without_memory;
  std::vector<int> chosen_replicas;
  std::vector<bool> resets;
};

TEST_F(TwoReplicas, ClosingEndsEveryRequestOnceAndLetsGoOfItsListener) {
  const std::array ids{submit(), submit()};
  EXPECT_EQ(chosen_replicas, (std::vector{2, 5}));
  EXPECT_EQ(fifth.ids, std::vector{ids[1]});
  dispatcher.abort_request(ids[1]);
  EXPECT_EQ(fifth.aborted, std::vector{ids[1]});
  deliver({5, {{.id = ids[1], .finish = FinishReason::Abort}}});
  EXPECT_EQ(heard->at(0).replica, 5);

  dispatcher.close(FinishReason::Error, "a node is lost");
  deliver({2, {{.id = ids[0], .finish = FinishReason::Length}}});
  submit();
  ASSERT_EQ(heard->size(), 3U);
  for (const int index : {1, 2}) EXPECT_EQ(heard->at(index).error, "a node is lost");
  EXPECT_EQ(heard.use_count(), 1);
  EXPECT_EQ(dispatcher.stats(2).waiting, 0);
}

TEST_F(TwoReplicas, AReplicaThatOutlivesTheClosingStopsDecoding) {
  const std::array ids{submit(), submit()};
  dispatcher.close(FinishReason::Error, "the other replica has failed");
  EXPECT_TRUE(deliver({5, {{.id = ids[1], .tokens = {{}}}}}).empty());
  deliver({5, {{.id = ids[1], .finish = FinishReason::Abort}}});
  EXPECT_EQ(fifth.aborted, std::vector{ids[1]});
  EXPECT_EQ(heard->size(), 2U);
}

TEST_F(TwoReplicas, UpdatesCarryTheirStepAndTheTimeOfTheFirstSchedule) {
  const RequestId id = submit();
  EXPECT_EQ(dispatcher.stats(2), (SchedulerStats{.waiting = 1, .kv_blocks = {.total = 9}}));
  const auto first = std::chrono::steady_clock::now();
  const SchedulerStats stats{.running = 1, .kv_blocks = {.total = 9}, .steps = 8};
  deliver({2, {{.id = id, .tokens = {{}}, .scheduled = first}}, SchedulerStats{.steps = 7}});
  deliver({2, {{.id = id, .tokens = {{}}, .scheduled = first + std::chrono::seconds(1)}}, stats});
  EXPECT_TRUE(heard->at(0).step == 7 && heard->at(1).step == 8 && heard->at(1).scheduled == first);
  EXPECT_EQ(dispatcher.stats(2), stats);
}

TEST_F(TwoReplicas, AFailedAllocationCostsOnlyItsOwnRequest) {
  const std::array ids{submit(), submit(), submit()};
  without_memory = ids[0];
  const std::vector<RequestUpdate> left = deliver(
      {2, {{.id = ids[0], .finish = FinishReason::Length}, {.id = ids[2], .finish = FinishReason::Stop}}});
  ASSERT_EQ(left.size(), 1U);
  EXPECT_EQ(left[0].id, ids[0]);
  without_memory.reset();
  EXPECT_TRUE(deliver({2, {{.id = ids[0], .finish = FinishReason::OutOfMemory}}}).empty());
  EXPECT_TRUE(heard->at(0).id == ids[2] && heard->at(1).finish == FinishReason::OutOfMemory);

  second.is_full = true;
  EXPECT_THROW(submit(), std::bad_alloc);
  EXPECT_EQ(dispatcher.stats(2).waiting, 0);
}

TEST_F(TwoReplicas, ClosingGoesOnPastListenersThatHaveNoMemory) {
  std::vector<FinishReason> offered;
  for (int request = 0; request < 2; ++request) {
    dispatcher.add_request({.prompt = {1}}, [&](const RequestUpdate& update) {
      offered.push_back(update.finish.value());
      throw std::bad_alloc();
    });
  }
  dispatcher.close(FinishReason::Error, "a node is lost");
  EXPECT_EQ(offered, (std::vector{FinishReason::Error, FinishReason::OutOfMemory, FinishReason::Error,
                                  FinishReason::OutOfMemory}));
}

TEST_F(TwoReplicas, AResetFinishesOnceEveryReplicaHasDoneItOrALaterOne) {
  reset();
  reset();
  ASSERT_EQ(second.resets.size(), 2U);
  EXPECT_EQ(fifth.resets, second.resets);
  deliver({.replica = 2, .reset = second.resets[1]});
  deliver({.replica = 2, .reset = second.resets[0]});
  EXPECT_TRUE(resets.empty());
  deliver({.replica = 5, .reset = fifth.resets[0]});
  EXPECT_EQ(resets, std::vector{true});
  deliver({.replica = 5, .reset = fifth.resets[1]});
  dispatcher.close(FinishReason::Abort, "");
  EXPECT_EQ(resets, (std::vector{true, true}));
}

TEST_F(TwoReplicas, AResetFailsOnceIfAReplicaCannotBeAskedOrTheEngineEnds) {
  fifth.is_full = true;
  reset();
  EXPECT_EQ(resets, std::vector{false});
  fifth.is_full = false;
  reset();
  dispatcher.close(FinishReason::Error, "a node is lost");
  for (const int replica : {2, 5}) deliver({.replica = replica, .reset = second.resets.back()});
  reset();
  EXPECT_EQ(resets, (std::vector{false, false, false}));
}

TEST(Dispatcher, AResetEndsTheDrawOfACachedPrefix) {
  SilentReplica first, second;
  Dispatcher dispatcher(0);
  dispatcher.open({{0, &first}, {1, &second}}, {.max_sequences = 4, .prefix_caching = true});
  const auto serve = [&] {
    const RequestHandle handle = dispatcher.add_request({.prompt = std::vector(100, 1)}, [](auto) {});
    StepOutput output{handle.replica, {{.id = handle.id, .finish = FinishReason::Length}}};
    dispatcher.deliver(output);
    return handle.replica;
  };
  EXPECT_EQ(serve(), 0);
  EXPECT_EQ(serve(), 0);
  dispatcher.reset_prefix_cache([](bool /*done*/) {});
  EXPECT_EQ(serve(), 1);
}

TEST(Dispatcher, SeedsDoNotDependOnTheReplicas) {
  SilentReplica alone, even, odd;
  Dispatcher one(7), two(7);
  one.open({{0, &alone}}, {});
  two.open({{0, &even}, {1, &odd}}, {});
  for (Dispatcher* dispatcher : {&one, &one, &two, &two})
    dispatcher->add_request({.prompt = {1}}, [](auto) {});
  EXPECT_EQ(alone.seeds, (std::vector{even.seeds.at(0), odd.seeds.at(0)}));
  EXPECT_NE(alone.seeds[0], alone.seeds[1]);
}

}  // namespace
}  // namespace moesaic
