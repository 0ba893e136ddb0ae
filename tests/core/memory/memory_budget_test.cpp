#include "core/memory/memory_budget.h"

#include <gmock/gmock.h>

#include <random>
#include <thread>
#include <vector>

namespace moesaic {
namespace {

// Returns nothing if the lease is granted, and otherwise whether the refusal says that it would fit alone.
std::optional<bool> refusal_of(MemoryLease& lease, std::size_t bytes) {
  try {
    lease.add(bytes);
    return std::nullopt;
  } catch (const OverBudget& refusal) {
    return refusal.fits_alone();
  }
}

TEST(MemoryBudget, AnAccountsLeasesTogetherMayTakeThreeQuarters) {
  const MemoryBudget budget(1000);
  const MemoryAccount::Scope scope(budget.open_account());
  const MemoryLease first(700);
  MemoryLease second;
  EXPECT_EQ(refusal_of(second, 51), false);
  EXPECT_EQ(refusal_of(second, 50), std::nullopt);
  EXPECT_EQ(budget.used(), 750U);
}

TEST(MemoryBudget, LargeRequestsLeaveRoomForSmallOnes) {
  const MemoryBudget budget(1000);
  std::vector<MemoryLease> large;
  do {
    large.emplace_back(budget.open_account());
  } while (!refusal_of(large.back(), 100));
  EXPECT_EQ(refusal_of(large.back(), 100), true);
  MemoryLease small(budget.open_account());
  EXPECT_EQ(refusal_of(small, 25), std::nullopt);
}

TEST(MemoryBudget, SixtyFourAccountsThatTakeAllTheyCanLeaveRoomForASmallOne) {
  const MemoryBudget budget(512 << 20);
  std::vector<MemoryLease> greedy;
  while (greedy.size() < 64) {
    MemoryLease& lease = greedy.emplace_back(budget.open_account());
    for (std::size_t bytes = 512 << 20; bytes > 0; bytes /= 2) refusal_of(lease, bytes);
  }
  MemoryLease small(budget.open_account());
  EXPECT_EQ(refusal_of(small, 100 << 10), std::nullopt);
}

TEST(MemoryBudget, AssuredBytesAreGrantedFromAFullBudget) {
  const MemoryBudget budget(1000);
  MemoryLease flood(budget.open_account());
  flood.add_regardless(1200);
  MemoryLease stream(budget.open_account(), 10);
  EXPECT_EQ(refusal_of(stream, 10), std::nullopt);
  EXPECT_EQ(refusal_of(stream, 1), true);
}

TEST(MemoryBudget, OutsideAScopeNothingIsCharged) {
  const MemoryBudget budget(1000);
  {
    const MemoryAccount::Scope scope(budget.open_account());
  }
  const MemoryLease lease(2000);
  EXPECT_EQ(budget.used(), 0U);
}

TEST(MemoryBudget, IsNeverPassedAndGetsEverythingBackFromRandomThreads) {
  const MemoryBudget budget(10'000);
  const auto use = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<MemoryLease> leases(4);
    for (int turn = 0; turn < 2000; ++turn) {
      MemoryLease& lease = leases[random() % leases.size()];
      if (random() % 4 == 0) lease = MemoryLease(budget.open_account());
      refusal_of(lease, random() % 2000);
      EXPECT_LE(budget.used(), 10'000U);
      lease.resize(random() % (lease.bytes() + 1));
    }
  };
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(use, seed);
  }
  EXPECT_EQ(budget.used(), 0U);
}

}  // namespace
}  // namespace moesaic
