#include "engine/step/mask_pool.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>

#include "core/threads/work_checkpoint.h"
#include "core/threads/work_guard.h"
#include "engine/node.h"
#include "engine/replica_client.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

// This constraint allows every third token, and calls `work` for each mask.
struct WorkingConstraint final : TokenConstraint {
  explicit WorkingConstraint(std::function<void()> each_mask) : work(std::move(each_mask)) {}

  bool fill_mask(std::span<std::uint32_t> mask) override {
    work();
    std::ranges::fill(mask, 0x49249249U << length % 3);
    return true;
  }
  bool accept(TokenId /*token*/) override { return ++length > 0; }
  void take_back(int count) override { length -= count; }

  std::function<void()> work;
  int length = 0;
};

std::shared_ptr<TokenConstraint> working(std::function<void()> work) {
  return std::make_shared<WorkingConstraint>(std::move(work));
}

void work_for(std::chrono::nanoseconds time) {
  for (const auto end = thread_time() + time; thread_time() < end;) spend_work();
}

void work_until_stopped() {
  while (true) spend_work();
}

int niceness() { return getpriority(PRIO_PROCESS, gettid()); }

template <typename Future>
bool arrives(Future&& future) {
  return future.wait_for(kPatience) == std::future_status::ready;
}

class MaskPoolTest : public testing::Test {
 protected:
  ~MaskPoolTest() override {
    for (const auto& job : jobs) job->abandoned = true;
  }

  void post(std::uint64_t owner, std::function<void()> work) {
    pool.post(jobs.emplace_back(
        std::make_shared<MaskJob>(working(std::move(work)), MaskJob::Owner(owner, 0), 32, 0)));
  }

  // Returns the niceness with which the job's work ended.
  std::future<int> post_work(std::uint64_t owner, std::chrono::milliseconds time) {
    const auto ended = std::make_shared<std::promise<int>>();
    post(owner, [=] {
      work_for(time);
      ended->set_value(niceness());
    });
    return ended->get_future();
  }

  MaskPool pool{2, [] {}};
  std::vector<std::shared_ptr<MaskJob>> jobs;
};

TEST_F(MaskPoolTest, EndlessMasksStarveNeitherAQuickOneNorASlowOneAndRunAtALowerPriority) {
  for (int choice = 0; choice < 100; ++choice) post(1, work_until_stopped);
  for (int request = 2; request < 10; ++request) post(request, work_until_stopped);
  std::future<int> quick = post_work(10, std::chrono::milliseconds(0));
  std::future<int> slow = post_work(11, std::chrono::milliseconds(6));
  ASSERT_TRUE(arrives(quick) && arrives(slow));
  EXPECT_EQ(quick.get(), niceness());
  EXPECT_EQ(slow.get(), std::min(niceness() + 5, 19));
}

TEST_F(MaskPoolTest, RequestsTakeTurnsHoweverManyChoicesTheyHave) {
  // One thread stays blocked, so that the other takes the jobs in their order.
  std::promise<void> release_one;
  std::promise<void> release_other;
  post(1, [released = release_one.get_future().share()] { released.wait(); });
  post(2, [released = release_other.get_future().share()] { released.wait(); });
  std::vector<int> order;
  for (const int owner : {3, 3, 3, 4, 4, 5}) post(owner, [&order, owner] { order.push_back(owner); });
  std::future<int> last = post_work(3, std::chrono::milliseconds(0));
  release_one.set_value();
  EXPECT_TRUE(arrives(last));
  release_other.set_value();
  EXPECT_THAT(order, testing::ElementsAre(3, 4, 5, 3, 4, 3));
}

// This is one replica of a tiny model.
struct SmallEngine : ReplicaClient {
  explicit SmallEngine(std::optional<SpeculationOptions> speculation = {})
      : node(folder, Config::of_model(folder, {}),
             {.max_model_len = 64, .speculation = speculation, .threads = 1}, {.output = sink()}) {
    replica = node.replicas().at(0);
  }

  const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
  Node node;
};

TEST(LateMasks, HoldBackNoOtherRequestAndStopWhenTheirsIsAborted) {
  std::promise<void> started;
  std::promise<std::thread::id> destroyed;
  std::thread::id engine_thread;
  SmallEngine engine;
  std::shared_ptr<void> sentinel(nullptr, [&](void*) { destroyed.set_value(std::this_thread::get_id()); });
  Request request{.prompt = {5}};
  request.constraint = working([&started, sentinel = std::move(sentinel)] {
    started.set_value();
    work_until_stopped();
  });
  Submission endless = submit(engine, std::move(request));
  ASSERT_TRUE(arrives(started.get_future()));

  Submission plain = submit(engine, {.prompt = {5}}, [&] { engine_thread = std::this_thread::get_id(); });
  EXPECT_EQ(plain.wait().finish, FinishReason::Length);
  EXPECT_EQ(submit(engine, {.prompt = {5}, .constraint = working([] {})}).wait().finish,
            FinishReason::Length);

  engine.replica->abort_request(endless.id);
  EXPECT_EQ(endless.wait(), Reply{.finish = FinishReason::Abort});
  std::future<std::thread::id> destroyer = destroyed.get_future();
  ASSERT_TRUE(arrives(destroyer));
  EXPECT_NE(destroyer.get(), engine_thread);
}

TEST(LateMasks, DoNotOutlastTheEngine) {
  std::promise<void> started;
  Submission endless;
  {
    SmallEngine engine;
    endless = submit(engine, {.prompt = {5}, .constraint = working([&] {
                                               started.set_value();
                                               work_until_stopped();
                                             })});
    ASSERT_TRUE(arrives(started.get_future()));
  }
  EXPECT_EQ(endless.wait().finish, FinishReason::Abort);
}

TEST(LateMasks, ChangeNoBitOfAReply) {
  const auto request = [](std::function<void()> work) {
    return Request{.prompt = {5, 6, 5, 6, 5},
                   .seed = 1,
                   .max_tokens = 14,
                   .logprobs = 0,
                   .constraint = working(std::move(work))};
  };
  SmallEngine alone;
  const Reply wanted = submit(alone, request([] {})).wait();
  ASSERT_EQ(wanted.tokens.size(), 14U);

  // Each mask waits until another request has had two more tokens.
  SmallEngine engine(
      SpeculationOptions{.method = SpeculationOptions::Method::Ngram, .tokens = 2, .lookup_min = 1});
  const auto wait_for_steps = [&] { submit(engine, {.prompt = {7}, .max_tokens = 2}).wait(); };
  EXPECT_EQ(submit(engine, request(wait_for_steps)).wait(), wanted);
}

}  // namespace
}  // namespace moesaic
