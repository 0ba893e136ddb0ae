#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "comm/net/link.h"

namespace moesaic::comm {

// Gives the network between nodes a key-value store that only the members see, and the reason for a failure.
// A wait throws an Error, with the reason, once the deployment has ended.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void publish(const std::string& key, const std::string& value) = 0;
  virtual std::string await(const std::string& key) = 0;
  virtual bool has_entry(const std::string& key) const = 0;
  virtual void throw_if_ended() = 0;
  // Waits for the deployment to end, and returns why it did. A broken link usually means a lost member, so
  // `symptom` becomes the reason only if no better one is known soon.
  virtual std::string diagnose(const std::string& symptom) = 0;
};

// Connects this node to each of the others, and returns the connections by the others' numbers. Every node
// calls this at the same time, and none returns before all the connections are idle. A node listens at `host`
// for those after it, with a random key that only the members learn. Throws an Error if a few attempts all
// fail.
std::map<std::size_t, Link::Released> connect_mesh(const std::vector<std::string>& names, std::size_t self,
                                                   const std::string& host, Rendezvous& rendezvous);

}  // namespace moesaic::comm
