#include "cluster/dispatcher.h"

#include <gtest/gtest.h>

#include <array>

namespace moesaic {
namespace {

// It never answers by itself, like one that is stuck in the network.
struct SilentReplica final : Replica {
  RequestId submit(Request request, EngineClient::Listener listener) override {
    seeds.push_back(request.seed.value());
    listeners.push_back(std::move(listener));
    return listeners.size() + 100;
  }
  void cancel(RequestId id) override { cancelled.push_back(id); }
  EngineClient::Load load() const override { return {}; }

  std::vector<std::uint64_t> seeds;
  std::vector<EngineClient::Listener> listeners;
  std::vector<RequestId> cancelled;
};

TEST(Dispatcher, ClosingEndsEveryRequestOnceAndLetsGoOfItsListener) {
  SilentReplica second, fifth;
  Dispatcher dispatcher(0);
  dispatcher.open({{2, &second}, {5, &fifth}}, {.max_sequences = 4});
  const auto heard = std::make_shared<std::vector<RequestUpdate>>();
  const auto submit = [&] {
    return dispatcher.submit({.prompt = {1}},
                             [heard](RequestUpdate update) { heard->push_back(std::move(update)); });
  };
  const std::array ids{submit(), submit()};
  EXPECT_EQ(dispatcher.replica_of(ids[0]), 2);
  EXPECT_EQ(dispatcher.replica_of(ids[1]), 5);
  dispatcher.cancel(ids[1]);
  EXPECT_EQ(fifth.cancelled, std::vector<RequestId>{101});
  fifth.listeners.at(0)({.finish = FinishReason::Abort});
  EXPECT_EQ(heard->at(0).replica, 5);

  dispatcher.close(FinishReason::Error, "a node is lost");
  second.listeners.at(0)({.finish = FinishReason::Length});
  submit();
  ASSERT_EQ(heard->size(), 3U);
  for (const int index : {1, 2}) EXPECT_EQ(heard->at(index).error, "a node is lost");
  EXPECT_EQ(heard.use_count(), 1);
}

TEST(Dispatcher, SeedsDoNotDependOnTheReplicas) {
  SilentReplica alone, even, odd;
  Dispatcher one(7), two(7);
  one.open({{0, &alone}}, {});
  two.open({{0, &even}, {1, &odd}}, {});
  for (Dispatcher* dispatcher : {&one, &one, &two, &two}) dispatcher->submit({.prompt = {1}}, [](auto) {});
  EXPECT_EQ(alone.seeds, (std::vector{even.seeds.at(0), odd.seeds.at(0)}));
  EXPECT_NE(alone.seeds[0], alone.seeds[1]);
}

}  // namespace
}  // namespace moesaic
