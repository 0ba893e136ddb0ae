#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/cluster/rendezvous.h"
#include "comm/cluster/sockets.h"
#include "comm/network.h"

namespace gloo {
class Context;
namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport
}  // namespace gloo

namespace moesaic::comm {

// A TCP connection between every two nodes, made and used by Gloo.
class GlooMesh : public Network {
 public:
  struct Options {
    std::vector<std::string> names;  // of the nodes, for messages
    std::size_t self = 0;
    std::string host;                  // the local address to use
    std::chrono::seconds silence{30};  // after which a link counts as cut
  };

  // Every node constructs one at the same time. Throws an Error if a few attempts all fail.
  GlooMesh(Options options, Rendezvous& rendezvous);

  void all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                  std::span<const std::size_t> received_bytes) override;

  // These two may be called during an exchange, from another thread.
  // Names a link that is closed or cut. The kernels at its ends keep it alive, however slow the processes
  // are.
  std::optional<std::string> broken_link() const;
  // Makes the exchange in progress fail, and all later ones.
  void interrupt();

 private:
  class InProgress;

  void connect(const std::string& prefix, std::shared_ptr<gloo::transport::Device> device);
  void greet(const std::string& prefix);
  std::string first_fault(const std::string& prefix, const std::string& own_fault);
  void exchange(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                std::span<const std::size_t> received_bytes, std::chrono::milliseconds timeout);

  Options options_;
  Rendezvous& rendezvous_;
  std::shared_ptr<gloo::Context> context_;
  std::vector<Descriptor> sockets_;  // for each other node, a duplicate of Gloo's descriptor

  std::mutex mutex_;
  std::condition_variable exchange_ended_;
  gloo::transport::UnboundBuffer* sending_ = nullptr;  // of the exchange in progress
  gloo::transport::UnboundBuffer* receiving_ = nullptr;
  bool interrupted_ = false;
};

}  // namespace moesaic::comm
