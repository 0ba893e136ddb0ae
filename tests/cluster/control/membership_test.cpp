#include "cluster/control/membership.h"

#include <gtest/gtest.h>

#include <random>

namespace moesaic::control {
namespace {

TEST(Membership, ChecksumsAreComparedWithThoseOfEveryAdmittedMember) {
  ChecksumTable table;
  EXPECT_FALSE(table.add("A", {{"x", "1"}}));
  EXPECT_FALSE(table.add("B", {{"x", "1"}, {"y", "2"}}));
  EXPECT_EQ(table.add("C", {{"z", "3"}, {"x", "1"}, {"y", "0"}}),
            "y differs between B and C; one copy is damaged, or is another checkpoint (1 of 2 checksums "
            "differ); mend it and restart its node");
  EXPECT_FALSE(table.add("D", {{"z", "4"}})) << "a refused member's checksums were kept";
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
}  // namespace moesaic::control
