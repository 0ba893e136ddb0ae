#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "comm/cluster/cluster.h"
#include "comm/cluster/link.h"
#include "comm/cluster/membership.h"

// Both ends of joining. The head sends a Challenge, the node a Hello, and the head a Welcome or a Refusal.
// Each proves that it has the secret by an HMAC of both nonces. The node does so first, so a stranger who
// calls the head gets nothing to test guesses against.
namespace moesaic::comm {

inline constexpr std::size_t kNonceBytes = 32;

std::string make_nonce();

// Calls until the head has welcomed this node. Throws an Error if it refuses, or when patience runs out.
Link call_head(const JoinOptions& options);

// The head's rpc port, and the callers that have not yet said who they are. Nothing here blocks.
class Reception {
 public:
  struct Arrival {
    Member member;
    Link link;
  };

  // Throws an Error if it cannot listen. Keeps a reference to `options`.
  explicit Reception(const JoinOptions& options);

  std::string host() const { return local_host(listener_); }
  void add_events(std::vector<pollfd>& requests, Clock::time_point now) const;
  // Attends to the callers, until one is welcomed as an addition to `members`.
  std::optional<Arrival> attend(std::span<const Member> members, Clock::time_point now);
  // Empty if there has been none.
  const std::string& last_refusal() const { return last_refusal_; }

 private:
  struct Caller {
    Link link;
    std::string host;
    std::string nonce;
    Clock::time_point deadline;
  };

  void accept_callers(Clock::time_point now);
  std::optional<Member> answer(Caller& caller, const Frame& hello, std::span<const Member> members,
                               Clock::time_point now);
  void warn(const std::string& text, Clock::time_point now);

  const JoinOptions& options_;
  Descriptor listener_;
  std::list<Caller> callers_;  // oldest first
  std::string last_refusal_;
  Clock::time_point next_accept_;
  Clock::time_point warnings_expire_;
  int warnings_ = 0;
};

}  // namespace moesaic::comm
