#include "comm/net/frame.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kLimit = 1000;

std::string random_bytes(std::mt19937& random, std::size_t max_size) {
  std::string bytes(random() % (max_size + 1), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(Frame, HasTheDocumentedHeader) { EXPECT_EQ(frame_header(0x01020304), "\xA0\x04\x03\x02\x01"); }

TEST(Frame, IsParsedOnceWholeWhateverFollows) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::string body = random_bytes(random, 300);
    const std::string bytes = frame_header(body.size()) + body;
    for (std::size_t size = 0; size < bytes.size(); ++size)
      ASSERT_FALSE(parse_frame(bytes.substr(0, size), kLimit));
    ASSERT_EQ(parse_frame(bytes + random_bytes(random, 8), kLimit), body);
  }
}

TEST(Frame, IsRefusedAsEarlyAsCanBe) {
  EXPECT_THROW(parse_frame("G", kLimit), Error);
  EXPECT_THROW(parse_frame(frame_header(kLimit + 1), kLimit), Error);
  EXPECT_FALSE(parse_frame(frame_header(kLimit), kLimit));
}

TEST(Frame, TextForTheLogIsOneShortLine) {
  EXPECT_EQ(log_safe("a\nb\x1b[0m é"), "a\\x0ab\\x1b[0m é");
  EXPECT_LT(log_safe(std::string(100'000, 'x')).size(), 3000U);
}

}  // namespace
}  // namespace moesaic::comm
