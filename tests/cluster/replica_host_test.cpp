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

}  // namespace
}  // namespace moesaic
