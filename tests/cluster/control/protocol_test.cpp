#include "cluster/control/protocol.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"

namespace moesaic::control {
namespace {

const Member kMember{2, 3, 16, true, "::1"};

std::vector<Packet> one_of_each_packet() {
  return {Welcome{},
          Refusal{"why"},
          Checksums{{{"x", "1"}, {"y", ""}}},
          Roster{1, {Member{}, kMember}},
          Heartbeat{7},
          Entry{"key", "value"},
          Envelope{1, 2, "text"},
          Stop{},
          Lost{"why"}};
}

TEST(Protocol, TheGreetingKeepsItsLayout) {
  EXPECT_EQ(encode(Greeting{"ab", "c", ""}), std::string("\x02\0\0\0ab\x01\0\0\0c\0\0\0\0", 15));
}

TEST(Protocol, AHelloIsReadBackAndRefusedIfCutShort) {
  const std::string bytes = encode(Hello{kMember, 8, false, {{"name", "value"}}});
  const auto [member, all_replicas, encrypt, facts] = decode_hello(bytes);
  EXPECT_TRUE(member.first_replica == 2 && member.replicas == 3 && member.ranks_per_replica == 16);
  EXPECT_TRUE(member.serves_http && member.address == "::1" && all_replicas == 8 && !encrypt);
  EXPECT_EQ(facts, (NamedValues{{"name", "value"}}));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(decode_hello(bytes.substr(0, size)), Error);
}

TEST(Protocol, APacketThatIsCutShortOrGoesOnIsRefused) {
  for (const Packet& packet : one_of_each_packet()) {
    const std::string bytes = encode(packet);
    EXPECT_EQ(encode(decode_packet(bytes)), bytes);
    for (std::size_t size = 0; size < bytes.size(); ++size)
      EXPECT_THROW(decode_packet(bytes.substr(0, size)), Error);
    EXPECT_THROW(decode_packet(bytes + '\0'), Error);
  }
}

// A length taken on trust would end in std::bad_alloc. A roster is left out, since reading cleans its text.
TEST(Protocol, ADamagedPacketIsRefusedOrMeansExactlyWhatIsRead) {
  std::mt19937 random(2);
  int read = 0;
  int refused = 0;
  for (const Packet& packet : one_of_each_packet()) {
    for (int round = 0; round < 500; ++round) {
      std::string bytes = encode(packet);
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
      try {
        const Packet damaged = decode_packet(bytes);
        if (std::holds_alternative<Roster>(damaged)) continue;
        ASSERT_EQ(encode(damaged), bytes);
        ++read;
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(read, 500);
  EXPECT_GT(refused, 500);
}

TEST(Protocol, NumbersMustBeWithinTheirRanges) {
  for (const Member& member : {Member{-1}, Member{kMaxReplicas + 1}, Member{0, -1}, Member{0, 1, 1 << 30}}) {
    EXPECT_THROW(decode_hello(encode(Hello{member})), Error);
    EXPECT_THROW(decode_packet(encode(Roster{0, {member}})), Error);
  }
  EXPECT_THROW(decode_hello(encode(Hello{kMember, kMaxReplicas + 1})), Error);
  EXPECT_THROW(decode_packet(encode(Roster{1, {kMember}})), Error);
  EXPECT_THROW(decode_packet(encode(Roster{})), Error);
}

}  // namespace
}  // namespace moesaic::control
