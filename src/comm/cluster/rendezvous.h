#pragma once

#include <chrono>
#include <string>

namespace moesaic::comm {

// What the network between nodes needs from outside itself: a store of entries that every member sees, and a
// judge of failures. A wait throws an Error, with the reason, once the deployment has ended.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void publish(const std::string& key, const std::string& value) = 0;
  virtual std::string await(const std::string& key) = 0;
  // Says whether the entry came.
  virtual bool await_for(const std::string& key, std::chrono::milliseconds timeout) = 0;
  // Waits for the deployment to end, and returns why it did. A broken link usually means a lost member, so
  // `symptom` becomes the reason only if no better one is known soon.
  virtual std::string diagnose(const std::string& symptom) = 0;
};

}  // namespace moesaic::comm
