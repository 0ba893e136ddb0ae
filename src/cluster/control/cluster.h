#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/network.h"

namespace moesaic::comm {

// A process of a deployment.
struct Member {
  int first_replica = 0;
  int replicas = 1;           // only the head may have none
  int ranks_per_replica = 1;  // may differ from node to node
  bool serves_http = false;   // other than the head: it then feeds its own replicas
  std::string address;        // as the head sees it; filled in by joining
};

using NamedValues = std::vector<std::pair<std::string, std::string>>;

struct JoinOptions {
  std::string address;  // the head's
  int port = 0;
  bool head = false;
  int all_replicas = 1;
  Member self;
  // Names and values on which every member must agree, such as {"--max-model-len", "4096"}.
  NamedValues facts;
  // Computes the checksums of what this member holds, which must agree wherever two members have the same
  // name. It runs once the heartbeat has begun, so it may take any time while it notes progress. It should
  // often call `watch`, which throws once the deployment has ended.
  std::function<NamedValues(const std::function<void()>& watch)> checksums;
  std::optional<std::string> secret;   // by default, that of default_secret_file()
  bool encrypt = true;                 // the network; the control connections are always encrypted
  std::chrono::seconds patience{600};  // for a member that has not come, or is loading and makes no progress
  std::chrono::seconds silence{30};    // after which a member counts as lost
};

// The processes of a deployment, joined through the head's rpc port. A thread of its own keeps the heartbeat,
// whatever the others are doing. Every method may be called from any thread.
class Cluster {
 public:
  // Called on the cluster's thread, so they must be quick and must not throw. Any may come before the
  // constructor has returned or thrown, and until the destructor returns.
  struct Listener {
    std::function<void(int member, std::string message)> received;
    // At most one of these two is called, once, and neither for this member's own stop() or abandon(). The
    // reason names the member at fault.
    std::function<void(const std::string& reason)> lost;
    std::function<void()> stopped;  // the head has called stop()
  };

  // Returns when every replica has a member, and the network stands. Throws an Error that names the cause.
  Cluster(const JoinOptions& options, Listener listener);
  ~Cluster();

  // In order of first replica. The head is member 0.
  const std::vector<Member>& members() const;
  int self() const;
  // Null unless this member and another have replicas. When the deployment ends, an exchange in progress
  // throws an Error with the reason.
  Network* network();

  // Says that this member has loaded, and returns once all have. Throws an Error if one is lost.
  void ready();
  // Queues the message and returns. Messages from one member to another arrive once and in order. Throws an
  // Error if it is over 1 GiB.
  void send(int member, std::string message);
  // What the slowest member has yet to be sent. At 2 GiB it counts as lost.
  std::size_t backlog_bytes() const;
  // These two end the deployment, and return once the others have been told or a moment has passed. With
  // stop() the others see `stopped` if this is the head, and otherwise `lost`.
  void stop();
  void abandon(const std::string& reason);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace moesaic::comm
