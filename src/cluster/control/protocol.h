#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cluster/control/cluster.h"

// The frames of a control link hold these types, in the encoding of wire.h. The head sends a Greeting in the
// clear, and all else is within TLS, whose key comes from the secret. The node sends a Hello, and from then
// on both send Packets. The node proves first that it has the key, so a stranger who calls the head gets
// nothing to test guesses against.
namespace moesaic::control {

inline constexpr std::string_view kProtocol = "moesaic cluster 3";
inline constexpr int kMaxReplicas = 4096;

// The greeting has the same layout in every release, so that a node can tell that the head is another
// version.
struct Greeting {
  std::string protocol{kProtocol};
  std::string salt;         // for the key
  std::string secret_file;  // the head's, or empty if its secret was given
};

// A node describes itself, and asks to join.
struct Hello {
  Member member;
  int all_replicas = 1;
  bool encrypt = true;
  NamedValues facts;
};

// The head answers a Hello, and later the node's Checksums, with a Welcome or a Refusal.
struct Welcome {};
struct Refusal {
  std::string reason;
};

struct Checksums {
  NamedValues values;
};

// The head sends the roster once every replica has a member.
struct Roster {
  int self = 0;  // the receiver's index in `members`
  std::vector<Member> members;
};

struct Heartbeat {
  std::uint64_t progress = 0;  // the sender's progress_count()
};

// An entry of the key-value store that all members share. The head passes it on to every node.
struct Entry {
  std::string key;
  std::string value;
};

// A message of Cluster::send(). The head passes it on if it is for another node.
struct Envelope {
  int sender = 0;
  int receiver = 0;
  std::string message;
};

// Stop and Lost end the deployment. Only the head sends Stop.
struct Stop {};
struct Lost {
  std::string reason;
};

using Packet = std::variant<Welcome, Refusal, Checksums, Roster, Heartbeat, Entry, Envelope, Stop, Lost>;

std::string encode(const Greeting& greeting);
std::string encode(const Hello& hello);
std::string encode(const Packet& packet);

// The decoders throw an Error for bytes that encode() could not have made of a value within its ranges.
Greeting decode_greeting(std::string_view bytes);
Hello decode_hello(std::string_view bytes);
Packet decode_packet(std::string_view bytes);

// Throws an Error unless a number that another node has sent is from 0 to `max`.
void check_range(int number, int max);

}  // namespace moesaic::control
