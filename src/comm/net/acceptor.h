#pragma once

#include <boost/asio/steady_timer.hpp>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "comm/net/link.h"
#include "comm/net/sockets.h"

namespace moesaic::comm {

// The first frame in each direction is limited to this size.
inline constexpr std::size_t kMaxHelloBytes = 256 << 10;

// A listening port, and the callers that have not yet proved that they have its key and said who they are.
// Their number and their time are limited. Its io_context must not run once it is destroyed; close() ends
// its work sooner.
class Acceptor {
 public:
  // Takes over each caller that has the key, with the first frame that it sent.
  using OnArrival = std::function<void(Link link, std::string_view hello)>;

  struct Options {
    std::string name;  // of the port, for the log
    std::string key;
    std::string greeting;  // Unless it is empty, each caller gets this frame in the clear, before TLS begins.
    OnArrival on_arrival;
  };

  Acceptor(ListeningSocket socket, Options options);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  const std::string& host() const { return host_; }
  int port() const { return port_; }

  // Logs the reason, and keeps the link until the caller has read what is queued on it.
  void refuse(Link link, const std::string& reason);
  // The reason is empty if no caller has been refused.
  const std::string& last_refusal() const { return last_refusal_; }
  // Frees the port and drops the callers.
  void close();

 private:
  struct Caller {
    Link link;
    Clock::time_point deadline;
  };
  using Callers = std::list<Caller>;

  void accept();
  void greet(Socket socket);
  void on_hello(Callers::iterator caller, std::optional<std::string_view> hello);
  Callers::iterator add_caller(Link link);
  void drop_a_caller();
  void drop_late_callers();
  void note_refusal(const std::string& host, const std::string& reason);
  void warn(const std::string& text);

  ListeningSocket socket_;
  const Options options_;
  const std::string host_;
  const int port_;
  boost::asio::steady_timer pause_timer_;
  boost::asio::steady_timer deadline_timer_;
  Callers callers_;  // oldest first
  std::string last_refusal_;
  Clock::time_point warnings_expire_;
  int warnings_ = 0;
};

}  // namespace moesaic::comm
