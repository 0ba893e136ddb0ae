#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cluster/control/cluster.h"
#include "cluster/control/handshake.h"
#include "cluster/control/membership.h"
#include "cluster/control/shared_state.h"
#include "comm/gloo/gloo_mesh.h"
#include "comm/net/link.h"

namespace moesaic::comm {

inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;

// The entry by which a member says that it has loaded.
std::string ready_key(int member);

// The work of the cluster's thread. The control connections form a star: the head has one to each node, and
// relays messages, entries and the news of a loss.
class ControlLoop {
 public:
  // The head starts to listen; a node returns once the head has welcomed it.
  ControlLoop(JoinOptions options, Cluster::Listener listener, SharedState& shared);

  // Until the deployment ends.
  void run();
  // From any thread. The mesh must outlive run().
  void watch(GlooMesh& mesh);

 private:
  struct Peer {
    Member member;
    Link link;
    Clock::time_point last_heard;
    std::string progress;
    std::optional<Frame> checksums;  // until the head has compared them
    bool admitted = false;           // once it has
  };

  void turn();
  void await_work();
  void admit_nodes();
  void compare_checksums();
  void announce_roster();
  void listen_to(Peer& peer);
  void handle(Peer& peer, Frame frame);
  void route(Frame frame, bool from_head);
  void beat();
  void check_peers();
  void check_mesh();
  void check_start_up();
  std::string loading_members() const;
  void finish(const Ending& ending);
  void await_closing();
  std::string name(const Peer& peer) const { return describe(peer.member, !options_.head); }
  void lose(std::string reason) { shared_.end({std::move(reason)}); }

  const JoinOptions options_;
  const Cluster::Listener listener_;
  SharedState& shared_;
  std::atomic<GlooMesh*> mesh_ = nullptr;

  // These two are the head's. The table exists once the head's own checksums are in it.
  std::optional<Acceptor> rpc_port_;
  std::optional<ChecksumTable> checksums_;
  std::vector<Peer> peers_;      // a node has the head; the head has member n at n - 1, once all have come
  std::vector<Member> members_;  // the head's grows as they come
  std::optional<int> self_;      // set once all have come

  // Stands still while this process is frozen, so that it blames nobody for that time when it thaws.
  Clock::time_point now_ = Clock::now();
  Clock::time_point last_turn_ = now_;
  Clock::time_point next_beat_ = now_;
  Clock::time_point next_reminder_ = now_;
  Clock::time_point last_progress_ = now_;  // of any member that is awaited
  std::optional<Clock::time_point> suspected_since_;
  std::string own_progress_;
  bool all_ready_ = false;
};

}  // namespace moesaic::comm
