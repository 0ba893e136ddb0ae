#pragma once

#include <string>

namespace moesaic::comm {

// What the network between nodes needs from outside itself: a store of entries that only the members see, and
// a judge of failures. A wait throws an Error, with the reason, once the deployment has ended.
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

}  // namespace moesaic::comm
