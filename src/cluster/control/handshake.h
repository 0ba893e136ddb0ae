#pragma once

#include <optional>
#include <span>

#include "cluster/control/cluster.h"
#include "comm/net/acceptor.h"
#include "comm/net/link.h"

// Both ends of a call to the rpc port. The head sends a Greeting in the clear, and all else is within TLS,
// whose key comes from the secret. The node sends a Hello, and the head a Welcome or a Refusal. The node
// proves first that it has the key, so a stranger who calls the head gets nothing to test guesses against.
namespace moesaic::comm {

// Calls until the head has welcomed this node. Throws an Error if it refuses, or when patience runs out.
Link call_head(const JoinOptions& options);

// Creates the secret's file if none is given. Throws an Error if it cannot do that, or cannot listen.
Acceptor open_rpc_port(const JoinOptions& options);

struct Applicant {
  Member member;
  Link link;
};

// Answers the port's callers, until one is welcomed as an addition to `members`. It does not block.
std::optional<Applicant> welcome_a_node(Acceptor& port, const JoinOptions& options,
                                        std::span<const Member> members, Clock::time_point now);

}  // namespace moesaic::comm
