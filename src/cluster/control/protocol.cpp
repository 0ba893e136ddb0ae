#include "cluster/control/protocol.h"

#include <limits>

#include "cluster/control/wire.h"
#include "comm/net/frame.h"
#include "core/error.h"

namespace moesaic::control {

void serialize(auto& archive, Member& member) {
  auto& [first_replica, replicas, ranks_per_replica, serves_http, address] = member;
  archive(first_replica, replicas, ranks_per_replica, serves_http, address);
}

void serialize(auto& archive, Greeting& greeting) {
  archive(greeting.protocol, greeting.salt, greeting.secret_file);
}
void serialize(auto& archive, Hello& hello) {
  archive(hello.member, hello.all_replicas, hello.encrypt, hello.facts);
}
void serialize(auto& /*archive*/, Welcome& /*welcome*/) {}
void serialize(auto& archive, Refusal& refusal) { archive(refusal.reason); }
void serialize(auto& archive, Checksums& checksums) { archive(checksums.values); }
void serialize(auto& archive, Roster& roster) { archive(roster.self, roster.members); }
void serialize(auto& archive, Heartbeat& heartbeat) { archive(heartbeat.progress); }
void serialize(auto& archive, Entry& entry) { archive(entry.key, entry.value); }
void serialize(auto& archive, Envelope& envelope) {
  archive(envelope.sender, envelope.receiver, envelope.message);
}
void serialize(auto& /*archive*/, Stop& /*stop*/) {}
void serialize(auto& archive, Lost& lost) { archive(lost.reason); }

namespace {

// The limits keep every sum and product of these numbers within an int.
void sanitize(Member& member) {
  check_range(member.first_replica, kMaxReplicas);
  check_range(member.replicas, kMaxReplicas);
  check_range(member.ranks_per_replica, std::numeric_limits<int>::max() / kMaxReplicas);
  member.address = comm::log_safe(member.address);
}

}  // namespace

std::string encode(const Greeting& greeting) { return wire::encode(greeting); }
std::string encode(const Hello& hello) { return wire::encode(hello); }
std::string encode(const Packet& packet) { return wire::encode(packet); }

Greeting decode_greeting(std::string_view bytes) { return wire::decode<Greeting>(bytes); }

Hello decode_hello(std::string_view bytes) {
  Hello hello = wire::decode<Hello>(bytes);
  sanitize(hello.member);
  check_range(hello.all_replicas, kMaxReplicas);
  return hello;
}

Packet decode_packet(std::string_view bytes) {
  Packet packet = wire::decode<Packet>(bytes);
  if (Roster* const roster = std::get_if<Roster>(&packet)) {
    if (roster->members.size() > kMaxReplicas + 1) fail("a roster has {} members", roster->members.size());
    check_range(roster->self, static_cast<int>(roster->members.size()) - 1);
    for (Member& member : roster->members) sanitize(member);
  }
  return packet;
}

void check_range(int number, int max) {
  if (number < 0 || number > max) fail("a frame has '{}' for a number from 0 to {}", number, max);
}

}  // namespace moesaic::control
