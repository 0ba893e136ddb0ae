#include "cluster/replica_host.h"

#include <gmock/gmock.h>

#include <chrono>
#include <new>

#include "cluster/remote_replica.h"

namespace moesaic {
namespace {

TEST(ReplicaHost, SendsOneMessageForAStepAndLosesOnlyAnUpdateThatDoesNotFit) {
  std::vector<std::size_t> sizes;
  ReplicaHost host({}, nullptr, [&](const message::Any& message) {
    const std::vector<RequestUpdate>& updates = std::get<message::Output>(message).output.updates;
    for (const RequestUpdate& update : updates) {
      if (!update.prompt_logprobs.empty()) throw std::bad_alloc();
    }
    sizes.push_back(updates.size());
  });
  StepOutput output{.updates = {{.id = 1}, {.id = 2}, {.id = 3}}};
  host.send_to_head(output);
  EXPECT_TRUE(output.updates.empty());

  output.updates = {{.id = 1}, {.id = 2, .prompt_logprobs = {{}}}, {.id = 3}};
  host.send_to_head(output);
  EXPECT_THAT(output.updates, testing::ElementsAre(testing::Field(&RequestUpdate::id, 2U)));
  EXPECT_THAT(sizes, testing::ElementsAre(3, 1, 1));
  host.close();
}

TEST(ReplicaHost, LeavesTheReportOfAResetUntilItHasSentIt) {
  bool has_memory = false;
  std::optional<ResetId> sent;
  ReplicaHost host({}, nullptr, [&](const message::Any& message) {
    if (!std::exchange(has_memory, true)) throw std::bad_alloc();
    sent = std::get<message::Output>(message).output.reset;
  });
  StepOutput output{.reset = 4};
  host.send_to_head(output);
  EXPECT_EQ(output.reset, 4U);
  host.send_to_head(output);
  EXPECT_TRUE(sent == 4U && !output.reset);
  host.close();
}

TEST(ReplicaHost, ARequestThatItsReplicaHasNoMemoryForEndsAlone) {
  struct : Replica {
    void add_request(RequestId id, Request /*request*/) override {
      if (id == 1) throw std::bad_alloc();
      added.push_back(id);
    }
    void abort_request(RequestId /*id*/) override {}
    void reset_prefix_cache(ResetId /*id*/) override {}
    int total_kv_blocks() const override { return 9; }
    std::vector<RequestId> added;
  } replica;
  std::vector<RequestUpdate> sent;
  ReplicaHost host({{3, &replica}}, nullptr, [&](const message::Any& message) {
    sent.push_back(std::get<message::Output>(message).output.updates.at(0));
  });
  for (const RequestId id : {1, 2}) host.receive(message::AddRequest{.replica = 3, .id = id});
  EXPECT_THAT(replica.added, testing::ElementsAre(2U));
  ASSERT_EQ(sent.size(), 1U);
  EXPECT_TRUE(sent[0].id == 1 && sent[0].finish == FinishReason::OutOfMemory);
  host.close();
}

TEST(RemoteReplica, MovesTimesToThisNodesClock) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kAge{5};
  Clock::time_point scheduled;
  RemoteReplica replica(1, 9, {}, [&](StepOutput& output) {
    scheduled = output.updates.at(0).scheduled.value();
    output.updates.clear();
  });
  const Clock::time_point before = Clock::now();
  const Clock::time_point sent = before + std::chrono::hours(100);
  replica.receive({{.updates = {{.scheduled = sent - kAge}}}, sent});
  EXPECT_TRUE(before - kAge <= scheduled && scheduled <= Clock::now() - kAge);
}

TEST(RemoteReplica, AnUpdateThatTheSinkLeavesEndsOnlyItsOwnRequest) {
  std::vector<RequestId> aborted;
  std::vector<std::pair<RequestId, std::optional<FinishReason>>> taken;
  RequestId without_memory = 2;
  RemoteReplica replica(
      1, 9,
      [&](const message::Any& message) { aborted.push_back(std::get<message::AbortRequest>(message).id); },
      [&](StepOutput& output) {
        EXPECT_EQ(output.replica, 1);
        std::erase_if(output.updates, [&](const RequestUpdate& update) {
          if (update.id != without_memory) taken.emplace_back(update.id, update.finish);
          return update.id != without_memory;
        });
      });
  replica.receive({{1, {{.id = 2}, {.id = 3}}}});
  EXPECT_THAT(aborted, testing::ElementsAre(2U));
  replica.end_dropped();

  // The reply has a gap, so it must not go on when there is memory again.
  without_memory = 0;
  replica.receive(
      {{1, {{.id = 2, .finish = FinishReason::Length}, {.id = 3, .finish = FinishReason::Stop}}}});
  replica.end_dropped();
  replica.end_dropped();
  EXPECT_EQ(taken,
            (decltype(taken){{3, std::nullopt}, {3, FinishReason::Stop}, {2, FinishReason::OutOfMemory}}));
}

}  // namespace
}  // namespace moesaic
