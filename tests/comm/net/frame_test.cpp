#include "comm/net/frame.h"

#include <gtest/gtest.h>

#include <random>

#include "cluster/control/membership.h"
#include "core/error.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kLimit = 1000;

std::string random_bytes(std::mt19937& random, std::size_t most) {
  std::string bytes(random() % (most + 1), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

Frame random_frame(std::mt19937& random) {
  using enum FrameKind;
  constexpr std::pair<FrameKind, int> kShapes[] = {{Greeting, 3}, {Hello, 10}, {Welcome, 0},  {Refusal, 1},
                                                   {Roster, 6},   {Beat, 1},   {Entry, 2},    {Message, 3},
                                                   {Stop, 0},     {Lost, 1},   {Checksums, 4}};
  const auto [kind, fields] = kShapes[random() % std::size(kShapes)];
  Frame frame{kind, {}};
  for (int field = 0; field < fields; ++field) frame.fields.push_back(random_bytes(random, 20));
  return frame;
}

TEST(Frame, HasTheDocumentedBytes) {
  EXPECT_EQ(encode({FrameKind::Entry, {"ab", ""}}), std::string("\xA6\x0A\0\0\0\x02\0\0\0ab\0\0\0\0", 15));
}

TEST(Frame, IsParsedOnceWholeWhateverFollows) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const Frame frame = random_frame(random);
    const std::string bytes = encode(frame);
    for (std::size_t size = 0; size < bytes.size(); ++size)
      ASSERT_FALSE(parse_frame(bytes.substr(0, size), kLimit));
    const std::optional<ParsedFrame> parsed = parse_frame(bytes + random_bytes(random, 8), kLimit);
    ASSERT_TRUE(parsed);
    ASSERT_TRUE(parsed->frame == frame);
    ASSERT_EQ(parsed->bytes, bytes.size());
  }
}

TEST(Frame, DamagedBytesAreRefusedOrMeanExactlyWhatIsParsed) {
  std::mt19937 random(2);
  int parsed_count = 0;
  int refused_count = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = encode(random_frame(random));
    bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
    try {
      const std::optional<ParsedFrame> parsed = parse_frame(bytes, kLimit);
      if (!parsed) continue;
      ASSERT_EQ(encode(parsed->frame), bytes.substr(0, parsed->bytes));
      ++parsed_count;
    } catch (const Error&) {
      ++refused_count;
    }
  }
  EXPECT_GT(parsed_count, 500);
  EXPECT_GT(refused_count, 500);
}

TEST(Frame, IsRefusedAsEarlyAsCanBe) {
  EXPECT_THROW(parse_frame("G", kLimit), Error);
  const std::string header =
      encode({FrameKind::Lost, {std::string(kLimit - 3, 'x')}}).substr(0, kFrameHeaderBytes);
  EXPECT_THROW(parse_frame(header, kLimit), Error);
  EXPECT_FALSE(parse_frame(header, kLimit + 1));
}

TEST(Frame, NeedsTheFieldsOfItsKind) {
  EXPECT_THROW(parse_frame(encode({FrameKind::Message, {"0", "1"}}), kLimit), Error);
  EXPECT_THROW(parse_frame(encode({FrameKind::Stop, {""}}), kLimit), Error);
}

TEST(Frame, NumbersAreDigitsWithinTheirRange) {
  EXPECT_EQ(parse_number("12", 12), 12);
  for (const char* field : {"", "13", "-1", "1 ", "+1", "0x1", "99999999999"}) {
    EXPECT_THROW(parse_number(field, 12), Error) << field;
  }
}

TEST(Frame, TextForTheLogIsOneShortLine) {
  EXPECT_EQ(printable("a\nb\x1b[0m é"), "a\\x0ab\\x1b[0m é");
  EXPECT_LT(printable(std::string(100'000, 'x')).size(), 3000U);
}

TEST(Membership, AnApplicationIsReadBackAndRefusedIfCutShort) {
  std::vector<std::string> fields;
  append_fields(fields, Application{{2, 3, 16, true, "::1"}, 8, false, {{"name", "value"}}});
  std::vector<std::string> again;
  append_fields(again, parse_application(fields));
  EXPECT_EQ(again, fields);
  for (const std::size_t size : {0, 1, 6, 8})
    EXPECT_THROW(parse_application(std::span(fields).first(size)), Error);
}

TEST(Membership, ChecksumsAreComparedWithThoseOfEveryAdmittedMember) {
  using Fields = std::vector<std::string>;
  ChecksumTable table;
  EXPECT_FALSE(table.add("A", Fields{"x", "1"}));
  EXPECT_FALSE(table.add("B", Fields{"x", "1", "y", "2"}));
  EXPECT_EQ(table.add("C", Fields{"z", "3", "x", "1", "y", "0"}),
            "y differs between B and C; one copy is damaged, or is another checkpoint (1 of 2 checksums "
            "differ); mend it and restart its node");
  EXPECT_FALSE(table.add("D", Fields{"z", "4"})) << "a refused member's checksums were kept";
  EXPECT_TRUE(table.add("E", Fields{"x"}));
}

TEST(Membership, GapsAreNamed) {
  const std::vector<Member> members = {{0, 0}, {8, 1}, {0, 1}, {2, 2}};
  EXPECT_EQ(missing_replicas(members, 10), "data-parallel ranks 1, 4-7, 9");
  EXPECT_EQ(missing_replicas(std::vector<Member>{{0, 1}}, 2), "data-parallel rank 1");
  EXPECT_FALSE(missing_replicas(std::vector<Member>{{0, 0}, {1, 2}, {0, 1}}, 3));
}

TEST(Membership, NodesAreAdmittedExactlyWhereReplicasAreFree) {
  constexpr int kReplicas = 6;
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    std::vector<Member> members = {{0, static_cast<int>(random() % 3)}};
    unsigned taken = (1U << members[0].replicas) - 1;
    while (missing_replicas(members, kReplicas)) {
      const Member node{static_cast<int>(random() % 8), static_cast<int>(random() % 4)};
      const unsigned wanted = ((1U << node.replicas) - 1) << node.first_replica;
      const bool fits = wanted != 0 && (wanted & taken) == 0 && wanted < 1U << kReplicas;
      ASSERT_EQ(!objection({.all_replicas = kReplicas}, members, {node, kReplicas}), fits);
      if (!fits) continue;
      members.push_back(node);
      taken |= wanted;
    }
    ASSERT_EQ(taken, (1U << kReplicas) - 1);
  }
}

}  // namespace
}  // namespace moesaic::comm
