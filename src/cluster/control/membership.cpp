#include "cluster/control/membership.h"

#include <algorithm>
#include <map>

#include "comm/net/frame.h"
#include "core/error.h"

namespace moesaic::control {
namespace {

using comm::log_safe;

int end_replica(const Member& member) { return member.first_replica + member.replicas; }

std::string range_text(int first, int end) {
  return end - first == 1 ? std::to_string(first) : fmt::format("{}-{}", first, end - 1);
}

std::string ranks_text(int count, const std::string& ranges) {
  return fmt::format("data-parallel rank{} {}", count == 1 ? "" : "s", ranges);
}

std::string ranks_text(const Member& member) {
  return ranks_text(member.replicas, range_text(member.first_replica, end_replica(member)));
}

std::string differences(const JoinOptions& head, const Hello& node) {
  struct Values {
    std::optional<std::string> head, node;
  };
  std::map<std::string, Values> facts;
  facts["--data-parallel-size"] = {std::to_string(head.all_replicas), std::to_string(node.all_replicas)};
  facts["--data-parallel-encryption"] = {head.encrypt ? "on" : "off", node.encrypt ? "on" : "off"};
  for (const auto& [name, value] : head.facts) facts[name].head = value;
  for (const auto& [name, value] : node.facts) facts[name].node = value;

  std::string text;
  for (const auto& [name, values] : facts) {
    if (values.head == values.node) continue;
    text +=
        fmt::format("{}{} is {} on the head and {} on the node", text.empty() ? "" : "; ", log_safe(name),
                    log_safe(values.head.value_or("not given")), log_safe(values.node.value_or("not given")));
  }
  return text;
}

}  // namespace

std::optional<std::string> objection(const JoinOptions& head, std::span<const Member> members,
                                     const Hello& hello) {
  if (std::string text = differences(head, hello); !text.empty()) return text;

  const Member& node = hello.member;
  if (node.replicas == 0 || node.ranks_per_replica == 0) return "the node has no ranks";
  if (end_replica(node) > head.all_replicas) {
    return fmt::format("the node would run {}, but --data-parallel-size is {}", ranks_text(node),
                       head.all_replicas);
  }
  for (const Member& member : members) {
    if (std::max(node.first_replica, member.first_replica) <
        std::min(end_replica(node), end_replica(member))) {
      return fmt::format(
          "the node would run {}, but {} has joined; see --data-parallel-start-rank and "
          "--data-parallel-size-local",
          ranks_text(node), describe(member, &member == members.data()));
    }
  }
  return std::nullopt;
}

std::optional<std::string> ChecksumTable::add(const std::string& member, const NamedValues& checksums) {
  std::string first;
  std::size_t common = 0;
  std::size_t different = 0;
  for (const auto& [name, checksum] : checksums) {
    const auto known = known_.find(name);
    if (known == known_.end()) continue;
    ++common;
    if (known->second.checksum == checksum || different++ > 0) continue;
    first =
        fmt::format("{} differs between {} and {}", log_safe(name), members_[known->second.member], member);
  }
  if (different > 0) {
    return fmt::format(
        "{}; one copy is damaged, or is another checkpoint ({} of {} checksums differ); mend it and restart "
        "its node",
        first, different, common);
  }
  for (const auto& [name, checksum] : checksums) known_.try_emplace(name, Known{checksum, members_.size()});
  members_.push_back(member);
  return std::nullopt;
}

std::optional<std::string> missing_replicas(std::span<const Member> members, int all_replicas) {
  std::map<int, int> ends{{all_replicas, all_replicas}};
  for (const Member& member : members) {
    if (member.replicas > 0) ends[member.first_replica] = end_replica(member);
  }
  std::string ranges;
  int count = 0;
  int next = 0;
  for (const auto& [first, end] : ends) {
    if (first > next) ranges += (count == 0 ? "" : ", ") + range_text(next, first);
    count += first - next;
    next = end;
  }
  if (count == 0) return std::nullopt;
  return ranks_text(count, ranges);
}

std::string describe(const Member& member, bool is_head) {
  const std::string name = fmt::format("the {} at {}", is_head ? "head" : "node", member.address);
  return member.replicas == 0 ? name : fmt::format("{} ({})", name, ranks_text(member));
}

}  // namespace moesaic::control
