#pragma once

#include <atomic>
#include <boost/asio/steady_timer.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/control/cluster.h"
#include "cluster/control/membership.h"
#include "cluster/control/protocol.h"
#include "cluster/control/shared_state.h"
#include "comm/gloo/gloo_mesh.h"
#include "comm/net/acceptor.h"
#include "comm/net/link.h"

namespace moesaic::control {

inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;

// Names the entry by which a member says that it has loaded.
std::string ready_key(int member);

// The work of the control thread. The control links form a star: the head has one to each node, and relays
// messages, entries and the news of a loss.
class ControlLoop {
 public:
  // The head starts to listen; a node returns once the head has welcomed it.
  ControlLoop(JoinOptions options, Cluster::Listener listener, SharedState& shared);

  // Returns when the deployment has ended and the links are closed.
  void run();

  // Any thread may call the methods below. What is posted before end() is sent before the links close.
  void post(Checksums own);
  void post(Entry entry);
  void post(Envelope envelope);
  // Only the first call counts.
  void end(Ending ending);
  // The mesh must outlive run().
  void watch(comm::GlooMesh& mesh);
  std::size_t backlog_bytes() const { return posted_bytes_ + unsent_bytes_; }
  // Returns this member's address on its control links. It is fixed by the time that the roster is known.
  const std::string& local_host() const { return local_host_; }

 private:
  using Clock = comm::Clock;

  struct Peer {
    Member member;
    comm::Link link;
    Clock::time_point last_heard;
    std::size_t bytes_heard = 0;  // the link's count at `last_heard`
    std::optional<std::uint64_t> progress;
    std::optional<Checksums> checksums;  // The head keeps a node's checksums until it has compared them.
    bool admitted = false;               // The node's checksums agree with the others'.
  };

  // The head admits nodes.
  void answer_hello(comm::Link link, std::string_view bytes);
  void refuse(comm::Link link, const std::string& reason);
  void admit_nodes();
  void compare_checksums();
  void announce_roster();

  // Packets come in, and are passed on.
  void add_peer(Member member, comm::Link link);
  void listen_to(Peer& peer);
  void on_frame(Peer& peer, std::optional<std::string_view> body);
  void on_failure(const Peer& peer);
  void handle(Peer& peer, const Welcome& welcome);
  void handle(Peer& peer, const Refusal& refusal);
  void handle(Peer& peer, Checksums checksums);
  void handle(Peer& peer, Roster roster);
  void handle(Peer& peer, const Heartbeat& heartbeat);
  void handle(Peer& peer, const Entry& entry);
  void handle(Peer& peer, Envelope envelope);
  void handle(Peer& peer, const Stop& stop);
  void handle(Peer& peer, const Lost& lost);
  void publish(const Entry& entry);
  void route(Envelope envelope);
  void note_backlog();

  // A timer keeps the heartbeat and all deadlines.
  void tick();
  void send_heartbeats();
  void check_peers();
  void check_mesh();
  void check_start_up();
  std::string loading_members() const;

  void finish(const Ending& ending);
  void send_to_all(const Packet& packet);
  std::string name(const Peer& peer) const { return describe(peer.member, !options_.head); }
  void lose(std::string reason) { end({std::move(reason)}); }

  const JoinOptions options_;
  const Cluster::Listener listener_;
  SharedState& shared_;
  std::atomic<comm::GlooMesh*> mesh_ = nullptr;
  std::atomic<std::size_t> posted_bytes_ = 0;  // of messages that the control thread has yet to take
  std::atomic<std::size_t> unsent_bytes_ = 0;  // on the slowest link

  comm::IoContext io_{1};
  boost::asio::steady_timer ticker_{io_};
  // Only the head has the port and the table. The table exists once the head's own checksums are in it.
  std::unique_ptr<comm::Acceptor> rpc_port_;
  std::optional<ChecksumTable> checksums_;
  // A node's one peer is the head. Once all have joined, the head has member n at index n - 1.
  std::vector<std::unique_ptr<Peer>> peers_;
  std::vector<Member> members_;  // The head's list grows as nodes join.
  std::optional<int> self_;      // The member's number is known once all have joined.
  std::string local_host_;

  // This clock stands still while the process is frozen, so that it blames nobody for that time when it
  // thaws.
  Clock::time_point now_ = Clock::now();
  Clock::time_point last_tick_ = now_;
  Clock::time_point next_reminder_ = now_;
  Clock::time_point last_progress_ = now_;  // of any member that is awaited
  std::optional<Clock::time_point> suspected_since_;
  std::optional<std::uint64_t> own_progress_;
  bool all_ready_ = false;
};

}  // namespace moesaic::control
