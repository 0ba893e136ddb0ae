#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/control/cluster.h"

// Who may join a deployment, and how members are written in frames and in messages. Nothing here does I/O.
namespace moesaic::comm {

inline constexpr int kMaxReplicas = 4096;

// What a node says of itself when it asks to join.
struct Application {
  Member member;
  int all_replicas = 1;
  bool encrypt = true;
  NamedValues facts;
};

// The parsers throw an Error for fields that the writers could not have made.
void append_fields(std::vector<std::string>& fields, const Member& member);
void append_fields(std::vector<std::string>& fields, const Application& application);
std::vector<Member> parse_members(std::span<const std::string> fields);
Application parse_application(std::span<const std::string> fields);

// Why the head cannot add the node to `members`, of which it is the first. Names every fact that differs.
std::optional<std::string> objection(const JoinOptions& head, std::span<const Member> members,
                                     const Application& application);

// The checksums of the members that have been admitted.
class ChecksumTable {
 public:
  // Takes the fields of a Checksums frame. If one differs from an earlier member's, it adds none, and says
  // which. `member` is as describe() gives it.
  std::optional<std::string> add(const std::string& member, std::span<const std::string> fields);

 private:
  struct Entry {
    std::string checksum;
    std::size_t member;
  };

  std::vector<std::string> members_;
  std::map<std::string, Entry> entries_;
};

// The replicas that no member has, as in "data-parallel ranks 1, 4-7", or nothing if there are none.
std::optional<std::string> missing_replicas(std::span<const Member> members, int all_replicas);

// As in "the node at 10.0.0.2 (data-parallel ranks 2-3)", or "the head at 10.0.0.1".
std::string describe(const Member& member, bool is_head);

}  // namespace moesaic::comm
