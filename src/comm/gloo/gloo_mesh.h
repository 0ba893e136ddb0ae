#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/network.h"

namespace gloo {
class Context;
namespace transport {
class UnboundBuffer;
}  // namespace transport
}  // namespace gloo

namespace moesaic::comm {

class GlooPair;
class Rendezvous;

// An authenticated TCP connection between every two nodes, over which Gloo exchanges.
class GlooMesh : public Network {
 public:
  struct Options {
    std::vector<std::string> names;  // of the nodes, for messages
    std::size_t self = 0;
    std::string host;                          // the local address to use
    std::chrono::seconds silence_timeout{30};  // A link that is silent this long counts as cut.
    bool encrypt = true;
  };

  // Every node constructs one at the same time. Throws an Error if a few attempts all fail.
  GlooMesh(Options options, Rendezvous& rendezvous);

  void all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                  std::span<const std::size_t> received_bytes) override;

  // The methods below may be called during an exchange, from another thread.

  // Names a link that is closed, cut or tampered with. The kernels at its ends keep it alive, however slow
  // the processes are.
  std::optional<std::string> broken_link() const;
  // Names a link whose TLS record has stayed unfinished from call to call for the silence timeout, as it does
  // if its length was altered. Only one thread may call this.
  std::optional<std::string> stalled_link(std::chrono::steady_clock::time_point now);
  // Makes the exchange in progress fail, and all later ones.
  void interrupt();

 private:
  class InProgress;

  struct Connection {
    const GlooPair* pair = nullptr;  // The context owns the pair.
    std::uint64_t unfinished_record = 0;
    std::chrono::steady_clock::time_point unfinished_since;
  };

  void exchange(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                std::span<const std::size_t> received_bytes);
  std::string link_name(std::size_t node) const;

  Options options_;
  Rendezvous& rendezvous_;
  std::shared_ptr<gloo::Context> context_;
  std::map<std::size_t, Connection> connections_;  // by node

  std::mutex mutex_;
  std::condition_variable exchange_ended_;
  gloo::transport::UnboundBuffer* sending_ = nullptr;  // of the exchange in progress
  gloo::transport::UnboundBuffer* receiving_ = nullptr;
  bool interrupted_ = false;
};

}  // namespace moesaic::comm
