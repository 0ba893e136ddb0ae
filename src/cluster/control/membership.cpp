#include "cluster/control/membership.h"

#include <algorithm>
#include <limits>
#include <map>

#include "comm/net/frame.h"
#include "core/error.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kMemberFields = 5;

Member parse_member(std::span<const std::string> fields) {
  if (fields.size() < kMemberFields) fail("a frame ends within a member");
  return {.first_replica = parse_number(fields[0], kMaxReplicas),
          .replicas = parse_number(fields[1], kMaxReplicas),
          .ranks_per_replica = parse_number(fields[2], std::numeric_limits<int>::max() / kMaxReplicas),
          .serves_http = parse_number(fields[3], 1) == 1,
          .address = printable(fields[4])};
}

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

std::string differences(const JoinOptions& head, const Application& node) {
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
    text += fmt::format("{}{} is {} on the head and {} on the node", text.empty() ? "" : "; ",
                        printable(name), printable(values.head.value_or("not given")),
                        printable(values.node.value_or("not given")));
  }
  return text;
}

}  // namespace

void append_fields(std::vector<std::string>& fields, const Member& member) {
  for (const int number :
       {member.first_replica, member.replicas, member.ranks_per_replica, int{member.serves_http}}) {
    fields.push_back(std::to_string(number));
  }
  fields.push_back(member.address);
}

void append_fields(std::vector<std::string>& fields, const Application& application) {
  fields.push_back(std::to_string(application.all_replicas));
  fields.push_back(std::to_string(int{application.encrypt}));
  append_fields(fields, application.member);
  for (const auto& [name, value] : application.facts) {
    fields.push_back(name);
    fields.push_back(value);
  }
}

std::vector<Member> parse_members(std::span<const std::string> fields) {
  std::vector<Member> members;
  for (; !fields.empty(); fields = fields.subspan(kMemberFields)) members.push_back(parse_member(fields));
  return members;
}

Application parse_application(std::span<const std::string> fields) {
  if (fields.size() < 2) fail("a frame ends before its application");
  Application application{parse_member(fields.subspan(2)),
                          parse_number(fields[0], kMaxReplicas),
                          parse_number(fields[1], 1) == 1,
                          {}};
  for (fields = fields.subspan(2 + kMemberFields); !fields.empty(); fields = fields.subspan(2)) {
    if (fields.size() == 1) fail("a frame ends within a fact");
    application.facts.emplace_back(fields[0], fields[1]);
  }
  return application;
}

std::optional<std::string> objection(const JoinOptions& head, std::span<const Member> members,
                                     const Application& application) {
  if (std::string text = differences(head, application); !text.empty()) return text;

  const Member& node = application.member;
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

std::optional<std::string> ChecksumTable::add(const std::string& member,
                                              std::span<const std::string> fields) {
  if (fields.size() % 2 != 0) return "the node has sent a name without a checksum";
  std::string first;
  std::size_t common = 0;
  std::size_t different = 0;
  for (std::size_t index = 0; index < fields.size(); index += 2) {
    const auto known = entries_.find(fields[index]);
    if (known == entries_.end()) continue;
    ++common;
    if (known->second.checksum == fields[index + 1] || different++ > 0) continue;
    first = fmt::format("{} differs between {} and {}", printable(fields[index]),
                        members_[known->second.member], member);
  }
  if (different > 0) {
    return fmt::format(
        "{}; one copy is damaged, or is another checkpoint ({} of {} checksums differ); mend it and restart "
        "its node",
        first, different, common);
  }
  for (std::size_t index = 0; index < fields.size(); index += 2)
    entries_.try_emplace(fields[index], Entry{fields[index + 1], members_.size()});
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

}  // namespace moesaic::comm
