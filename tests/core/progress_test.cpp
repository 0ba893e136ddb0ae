#include "core/progress.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <thread>

#include "core/log_capture.h"

namespace moesaic {
namespace {

TEST(WeightLoading, LogsOneLineForAllRanksAndNoneOutsideALoad) {
  if (isatty(STDERR_FILENO) == 1) GTEST_SKIP() << "a terminal gets a bar instead";
  std::vector<log::CapturedLine> lines;
  const log::Capture capture(lines);
  WeightLoading::advance(500'000);
  const WeightLoading first(1'000'000);
  const WeightLoading second(3'000'000);
  std::this_thread::sleep_for(std::chrono::milliseconds(5100));
  WeightLoading::advance(1'000'000);
  ASSERT_EQ(lines.size(), 1);
  EXPECT_THAT(lines.front().message, testing::StartsWith("Loading:  25% of 3.8 MiB"));
}

}  // namespace
}  // namespace moesaic
