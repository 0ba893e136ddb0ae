#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/network.h"

namespace moesaic::control {

// A process of a deployment.
struct Member {
  int first_replica = 0;
  int replicas = 1;           // Only the head may have none.
  int ranks_per_replica = 1;  // The number may differ from node to node.
  bool serves_http = false;   // A node that serves HTTP feeds its own replicas.
  std::string address;        // The address is the one that the head sees, and is set on joining.
};

using NamedValues = std::vector<std::pair<std::string, std::string>>;

struct JoinOptions {
  std::string address;  // the head's
  int port = 0;
  bool head = false;
  int all_replicas = 1;
  Member self;
  // Every member must agree on these names and values, such as {"--max-model-len", "4096"}.
  NamedValues facts;
  // Computes the checksums of what this member holds, which must agree wherever two members have the same
  // name. It runs once the heartbeat has begun, so it may take any time while it notes progress. It should
  // often call `watch`, which throws once the deployment has ended.
  std::function<NamedValues(const std::function<void()>& watch)> checksums;
  std::optional<std::string> secret;  // The default is the secret in default_secret_file().
  bool encrypt = true;                // for activations; the control links are always encrypted
  // The wait for a member that has not come, or that is loading and makes no progress, ends after this time.
  std::chrono::seconds ready_timeout{600};
  std::chrono::seconds silence_timeout{30};  // A member that sends nothing for this long is lost.
};

// The processes of a deployment, joined through the head's rpc port. A control thread keeps the heartbeat,
// whatever the other threads are doing. Every method may be called from any thread.
class Cluster {
 public:
  // The callbacks run on the control thread, so they must be quick and must not throw. Any may come before
  // the constructor has returned or thrown, and until the destructor returns.
  struct Listener {
    std::function<void(int member, std::string message)> received;
    // At most one of `lost` and `stopped` is called, once, and neither for this member's own stop() or
    // abandon(). The reason names the member at fault.
    std::function<void(const std::string& reason)> lost;
    std::function<void()> stopped;  // The head has called stop().
  };

  // Returns when every replica has a member, and the network is connected. Throws an Error that names the
  // cause.
  Cluster(const JoinOptions& options, Listener listener);
  ~Cluster();

  // The members are in order of first replica. The head is member 0.
  const std::vector<Member>& members() const;
  int self() const;
  // Returns null unless this member and another have replicas. When the deployment ends, an exchange in
  // progress throws an Error with the reason.
  comm::Network* network();

  // Says that this member has loaded, and returns once all have. Throws an Error if one is lost.
  void ready();
  // Queues the message and returns. Messages from one member to another arrive once and in order. Throws an
  // Error if it is over 1 GiB.
  void send(int member, std::string message);
  // Returns the bytes that are still to be sent to the slowest member, which counts as lost at 2 GiB.
  std::size_t backlog_bytes() const;
  // stop() and abandon() end the deployment, and return once the others have been told or a moment has
  // passed. After stop() the others see `stopped` if this is the head, and otherwise `lost`.
  void stop();
  void abandon(const std::string& reason);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace moesaic::control
