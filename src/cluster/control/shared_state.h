#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cluster/control/protocol.h"

namespace moesaic::control {

// Says how a deployment ends.
struct Ending {
  std::string reason;
  bool orderly = false;    // The head has stopped it.
  bool requested = false;  // This process has ended it, so its listener is not told.
};

// Holds what the control thread has learned, for other threads to read and to wait for.
class SharedState {
 public:
  // Both waits throw an Error with the reason if the deployment ends first.
  Roster await_roster();
  std::string await_entry(const std::string& key);
  // Waits for the deployment to end, and returns why it did.
  std::string await_end();
  void await_links_closed();

  bool has_entry(const std::string& key) const;
  std::optional<std::string> symptom() const;
  std::optional<Ending> ending() const;
  void throw_if_ended() const;

  void set_roster(Roster roster);
  void add_entry(const Entry& entry);
  // Notes a broken link, which becomes the reason for the end if no better one is known soon. Only the first
  // call counts.
  void suspect(const std::string& symptom);
  // Returns false, and changes nothing, if the deployment has ended already.
  bool end(Ending ending);
  void set_links_closed();

 private:
  // Returns with the mutex held.
  template <typename Condition>
  std::unique_lock<std::mutex> await_unless_ended(Condition condition);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Roster> roster_;
  std::map<std::string, std::string> entries_;
  std::optional<std::string> symptom_;
  std::optional<Ending> ending_;
  bool links_closed_ = false;
};

}  // namespace moesaic::control
