#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "comm/net/link.h"

namespace moesaic::comm {

inline constexpr std::size_t kMaxHelloBytes = 256 << 10;

// A listening port, and the callers that have not yet proved that they have its key and said who they are.
// Their number and their time are limited. Nothing here blocks.
class Acceptor {
 public:
  struct Arrival {
    Link link;
    std::string host;
    Frame hello;
  };

  // `greeting` is sent to each caller in the clear, before TLS begins. `name` is the port's, for the log.
  Acceptor(Descriptor listener, std::string key, std::string greeting, std::string name);

  const Descriptor& socket() const { return listener_; }
  void add_events(std::vector<pollfd>& requests, Clock::time_point now) const;
  // Attends to the callers, until one that has the key has sent a Hello.
  std::optional<Arrival> attend(Clock::time_point now);
  // Tells the caller and the log why, and closes the link once the caller has read that.
  void refuse(Link link, const std::string& host, const std::string& reason, Clock::time_point now);
  // Empty if there has been none.
  const std::string& last_refusal() const { return last_refusal_; }

 private:
  struct Caller {
    Link link;
    std::string host;
    Clock::time_point deadline;
    bool refused = false;
  };

  void accept_callers(Clock::time_point now);
  void drop_a_caller();
  std::optional<Frame> hear(Caller& caller, Clock::time_point now);
  void note_refusal(const std::string& host, const std::string& reason, Clock::time_point now);
  void warn(const std::string& text, Clock::time_point now);

  Descriptor listener_;
  std::string key_;
  std::string greeting_;
  std::string name_;
  std::list<Caller> callers_;  // oldest first
  std::string last_refusal_;
  Clock::time_point next_accept_;
  Clock::time_point warnings_expire_;
  int warnings_ = 0;
};

}  // namespace moesaic::comm
