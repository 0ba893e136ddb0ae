#include "engine/watchdog.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "core/threads/thread_pool.h"
#include "engine/fake_engine.h"
#include "engine/watched_network.h"
#include "support/submission.h"

namespace moesaic {
namespace {

constexpr std::chrono::seconds kStallTimeout{1};
constexpr const char* kStallReason = "a step has made no progress for 1 s (--step-stall-timeout)";

// This loop does `work` in every step, under a watchdog.
struct WatchedLoop {
  explicit WatchedLoop(const std::function<void()>& work)
      : watchdog(kStallTimeout,
                 {{"a step", [this] { return engine.core.take_progress() || !engine.core.busy(); }}},
                 [this](const std::string& why) { stalled.set_value(why); }) {
    engine.model.on_launch = work;
  }

  bool has_stalled() const { return reason.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }

  std::promise<std::string> stalled;
  std::future<std::string> reason = stalled.get_future();
  FakeEngine engine{1};
  Watchdog watchdog;
};

// The three loops run side by side, since each takes longer than the timeout.
TEST(Watchdog, FiresOnABlockedStepButNotOnASlowOneOrAnIdleLoop) {
  std::promise<void> release;
  WatchedLoop blocked([released = release.get_future().share()] { released.wait(); });
  WatchedLoop idle([] {});
  ThreadPool pool(2);
  // Only the pool's worker gets anything done, while the loop's own thread waits for it.
  WatchedLoop slow([&] {
    pool.run([](int thread) {
      for (int task = 0; thread == 1 && task < 20; ++task) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        note_step_progress();
      }
    });
  });

  submit(idle.engine, {.prompt = {5}, .max_tokens = 1}).wait();
  submit(blocked.engine, {.prompt = {5}, .max_tokens = 1});
  submit(slow.engine, {.prompt = {5}, .max_tokens = 1}).wait();
  blocked.reason.wait_for(kPatience);
  release.set_value();
  ASSERT_TRUE(blocked.has_stalled());
  EXPECT_EQ(blocked.reason.get(), kStallReason);
  EXPECT_FALSE(slow.has_stalled());
  EXPECT_FALSE(idle.has_stalled());
}

// This network runs a function in the middle of an exchange, which stands for the watchdog's ticks meanwhile.
class NetworkWaits : public testing::Test, public comm::Network {
 protected:
  void exchange(std::size_t bytes, std::function<void()> meanwhile) {
    meanwhile_ = std::move(meanwhile);
    const std::array counts{std::size_t{0}, bytes};
    watched.all_to_all(nullptr, counts, nullptr, counts);
  }

  // Ticks until the step counts as making no progress, but no more than 1000 times.
  int live_ticks(const std::function<void()>& before_each = [] {}) {
    for (int ticks = 0; ticks < 1000; ++ticks) {
      before_each();
      if (!watched.step_advances(false)) return ticks;
    }
    return 1000;
  }

  int announcements = 0;
  WatchedNetwork watched{*this, nullptr, [this] { ++announcements; }};

 private:
  void all_to_all(const std::byte* /*sent*/, std::span<const std::size_t> /*sent_bytes*/,
                  std::byte* /*received*/, std::span<const std::size_t> /*received_bytes*/) override {
    meanwhile_();
  }

  std::function<void()> meanwhile_;
};

TEST_F(NetworkWaits, AreNoStallWhileAnotherNodeMakesProgress) {
  exchange(64, [&] {
    EXPECT_LT(live_ticks(), 10);
    announcements = 0;
    EXPECT_EQ(live_ticks([&] { watched.note_remote_progress(); }), 1000);
    EXPECT_EQ(announcements, 0);
    EXPECT_EQ(live_ticks(), 0);
  });
}

TEST_F(NetworkWaits, MayLastLongerForMoreBytes) {
  exchange(5'000'000, [&] { EXPECT_THAT(live_ticks() * Watchdog::kTick / std::chrono::seconds(1), 101); });
}

TEST_F(NetworkWaits, ExcuseNoNodeThatIsStuckOutsideThem) {
  EXPECT_EQ(live_ticks([&] { watched.note_remote_progress(); }), 0);
  EXPECT_TRUE(watched.step_advances(true));
  EXPECT_EQ(announcements, 1);
}

}  // namespace
}  // namespace moesaic
