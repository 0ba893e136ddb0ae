#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/control/cluster.h"
#include "cluster/control/protocol.h"

// These functions decide who may join a deployment, and name members in messages. None does I/O.
namespace moesaic::control {

// Says why the head cannot add the node to `members`, of which the head is the first. It names every fact
// that differs.
std::optional<std::string> objection(const JoinOptions& head, std::span<const Member> members,
                                     const Hello& hello);

// The checksums of the members that have been admitted.
class ChecksumTable {
 public:
  // Adds a member's checksums, or else adds none and says which differs from an earlier member's. `member` is
  // as describe() gives it.
  std::optional<std::string> add(const std::string& member, const NamedValues& checksums);

 private:
  struct Known {
    std::string checksum;
    std::size_t member;
  };

  std::vector<std::string> members_;
  std::map<std::string, Known> known_;
};

// Names the replicas that no member has, as in "data-parallel ranks 1, 4-7", or nothing if there are none.
std::optional<std::string> missing_replicas(std::span<const Member> members, int all_replicas);

// Returns a name such as "the node at 10.0.0.2 (data-parallel ranks 2-3)", or "the head at 10.0.0.1".
std::string describe(const Member& member, bool is_head);

}  // namespace moesaic::control
