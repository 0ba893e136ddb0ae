#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cluster/control/cluster.h"
#include "comm/gloo/rendezvous.h"
#include "comm/net/frame.h"
#include "comm/net/sockets.h"

namespace moesaic::comm {

struct Roster {
  std::vector<Member> members;
  int self = 0;
  std::string local_host;  // this member's end of a control connection
};

// How a deployment ends.
struct Ending {
  std::string reason;
  bool orderly = false;    // the head has stopped it
  bool requested = false;  // by this process, whose listener therefore is not told
};

// All that the cluster's thread shares with the others. They post frames and wait for news; it does the rest.
class SharedState : public Rendezvous {
 public:
  SharedState();

  // For the other threads.
  void post(Frame frame);
  Roster await_roster();
  void publish(const std::string& key, const std::string& value) override;
  std::string await(const std::string& key) override;
  bool has_entry(const std::string& key) const override;
  void throw_if_ended() override;
  std::string diagnose(const std::string& symptom) override;
  void await_farewell();
  std::size_t backlog_bytes() const;

  // For all. Only the first call counts.
  void end(Ending ending);
  void suspect(const std::string& symptom);

  // For the cluster's thread. The events say that something was posted, or that the end has come.
  pollfd events() const { return {wake_.get(), POLLIN, 0}; }
  std::vector<Frame> take_posted();
  std::optional<Ending> ending() const;
  std::optional<std::string> symptom() const;
  void add_entry(const std::string& key, const std::string& value);
  void set_roster(Roster roster);
  void set_unsent_bytes(std::size_t bytes);
  void set_farewell_said();

 private:
  void wake() const;
  // Returns with the mutex held.
  template <typename Condition>
  std::unique_lock<std::mutex> await_news(Condition condition);

  Descriptor wake_;  // an eventfd
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Frame> posted_;
  std::size_t posted_bytes_ = 0;
  std::size_t unsent_bytes_ = 0;  // taken by the cluster's thread, and not yet by the slowest connection
  std::optional<Roster> roster_;
  std::map<std::string, std::string> entries_;
  std::optional<std::string> symptom_;
  std::optional<Ending> ending_;
  bool farewell_said_ = false;
};

}  // namespace moesaic::comm
