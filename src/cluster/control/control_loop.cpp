#include "cluster/control/control_loop.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <functional>
#include <new>
#include <utility>
#include <variant>

#include "cluster/control/handshake.h"
#include "comm/net/frame.h"
#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"

namespace moesaic::control {
namespace {

using namespace std::chrono_literals;
using comm::Link;
using comm::log_safe;

constexpr auto kTickInterval = 250ms;
// A longer time between two ticks means that this process was not running.
constexpr comm::Clock::duration kMaxTickGap = 2 * kTickInterval;
constexpr auto kReminderInterval = 10s;
// A loss also breaks links. Its news has this long to arrive before a broken link is given as the reason.
constexpr auto kDiagnosisTime = 1s;
// At the end, the last packets have this long to leave before the listener is told, and then the other
// members have this long to close their ends.
constexpr auto kFlushTimeout = 100ms;
constexpr auto kCloseTimeout = 1s;

constexpr std::size_t kMaxPacketBytes = kMaxMessageBytes + 64;
constexpr std::size_t kMaxUnsentBytes = 2 * kMaxMessageBytes;

void check_turn(bool expected, std::string_view packet) {
  if (!expected) fail("{} came out of turn", packet);
}

}  // namespace

std::string ready_key(int member) { return fmt::format("ready/{}", member); }

ControlLoop::ControlLoop(JoinOptions options, Cluster::Listener listener, SharedState& shared)
    : options_(std::move(options)), listener_(std::move(listener)), shared_(shared) {
  if (options_.head) {
    rpc_port_ = open_rpc_port(io_, options_, std::bind_front(&ControlLoop::answer_hello, this));
    members_.push_back(options_.self);
    members_[0].address = rpc_port_->host();
  } else {
    Link link = call_head(io_, options_);
    local_host_ = link.local_host();
    Member head{.replicas = 0, .address = link.remote_host()};
    add_peer(std::move(head), std::move(link));
  }
  boost::asio::post(io_, [this] { tick(); });
  io_.restart();
}

// The timer is always pending, so the context stops only in end().
void ControlLoop::run() {
  while (!io_.stopped()) {
    try {
      io_.run_one();
      note_backlog();
    } catch (const std::exception& error) {
      lose(fmt::format("the connections between the nodes failed: {}", error.what()));
    }
  }
  finish(*shared_.ending());
}

void ControlLoop::post(Checksums own) {
  boost::asio::post(io_, [this, own = std::move(own)]() mutable {
    if (!options_.head) return peers_[0]->link.send(encode(std::move(own)));
    checksums_.emplace().add(describe(members_[0], true), own.values);
    admit_nodes();
  });
}

void ControlLoop::post(Entry entry) {
  boost::asio::post(io_, [this, entry = std::move(entry)] { publish(entry); });
}

void ControlLoop::post(Envelope envelope) {
  if (shared_.ending()) return;
  const std::size_t bytes = envelope.message.size();
  posted_bytes_ += bytes;
  try {
    boost::asio::post(io_, [this, bytes, envelope = std::move(envelope)]() mutable {
      route(std::move(envelope));
      note_backlog();
      posted_bytes_ -= bytes;
    });
  } catch (const std::bad_alloc&) {
    posted_bytes_ -= bytes;
    throw;
  }
}

void ControlLoop::end(Ending ending) {
  if (shared_.end(std::move(ending))) io_.stop();
}

void ControlLoop::watch(comm::GlooMesh& mesh) {
  mesh_ = &mesh;
  if (shared_.ending()) mesh.interrupt();
}

void ControlLoop::answer_hello(Link link, std::string_view bytes) {
  Hello hello;
  std::optional<std::string> fault;
  try {
    hello = decode_hello(bytes);
    fault = objection(options_, members_, hello);
  } catch (const Error& error) {
    fault = error.what();
  }
  if (fault) return refuse(std::move(link), log_safe(*fault));

  link.send(encode(Welcome{}));
  hello.member.address = link.remote_host();
  members_.push_back(hello.member);
  add_peer(std::move(hello.member), std::move(link));
  last_progress_ = now_;
}

void ControlLoop::refuse(Link link, const std::string& reason) {
  link.send(encode(Refusal{reason}));
  rpc_port_->refuse(std::move(link), reason);
}

void ControlLoop::admit_nodes() {
  if (!checksums_ || shared_.ending()) return;
  compare_checksums();
  if (std::ranges::all_of(peers_, &Peer::admitted) && !missing_replicas(members_, options_.all_replicas))
    announce_roster();
}

// A node that is refused frees its ranks for another.
void ControlLoop::compare_checksums() {
  for (auto place = peers_.begin(); place != peers_.end();) {
    Peer& peer = **place;
    if (const std::optional<Checksums> checksums = std::exchange(peer.checksums, std::nullopt)) {
      if (const std::optional<std::string> fault = checksums_->add(name(peer), checksums->values)) {
        refuse(std::move(peer.link), *fault);
        members_.erase(members_.begin() + 1 + (place - peers_.begin()));
        place = peers_.erase(place);
        continue;
      }
      peer.admitted = true;
      peer.link.send(encode(Welcome{}));
      log::info("Joined by {}", name(peer));
    }
    ++place;
  }
}

void ControlLoop::announce_roster() {
  std::ranges::sort(peers_, {}, [](const auto& peer) { return peer->member.first_replica; });
  std::ranges::transform(peers_, members_.begin() + 1, &Peer::member);
  if (!peers_.empty()) members_[0].address = peers_.back()->link.local_host();
  for (int number = 1; const auto& peer : peers_) peer->link.send(encode(Roster{number++, members_}));

  self_ = 0;
  local_host_ = members_[0].address;
  checksums_.reset();
  next_reminder_ = now_ + kReminderInterval;
  shared_.set_roster({0, members_});
}

void ControlLoop::add_peer(Member member, Link link) {
  listen_to(*peers_.emplace_back(std::make_unique<Peer>(Peer{std::move(member), std::move(link), now_})));
}

void ControlLoop::listen_to(Peer& peer) {
  peer.link.receive(kMaxPacketBytes, std::bind_front(&ControlLoop::on_frame, this, std::ref(peer)));
}

void ControlLoop::on_frame(Peer& peer, std::optional<std::string_view> body) {
  if (shared_.ending()) return;
  if (!body) return on_failure(peer);
  listen_to(peer);
  try {
    std::visit([&](auto&& packet) { handle(peer, std::forward<decltype(packet)>(packet)); },
               decode_packet(*body));
  } catch (const Error& error) {
    lose(fmt::format("{} broke the protocol: {}", name(peer), error.what()));
  }
  if (peer.checksums) admit_nodes();  // This may destroy the peer.
}

void ControlLoop::on_failure(const Peer& peer) {
  const auto& [kind, reason] = *peer.link.failure();
  if (kind == Link::Failure::Kind::Closed) {
    lose(fmt::format("{} is gone: its connection closed", name(peer)));
  } else if (kind == Link::Failure::Kind::BadFrame) {
    lose(fmt::format("{} broke the protocol: {}", name(peer), reason));
  } else {
    lose(fmt::format("the link to {} has failed: {}", name(peer), reason));
  }
}

void ControlLoop::handle(Peer& peer, const Welcome& /*welcome*/) {
  check_turn(!options_.head && !self_, "a welcome");
  log::info("Joined the head at {}", comm::endpoint_text(peer.member.address, options_.port));
}

// The cluster's constructor throws the reason, so the listener need not be told.
void ControlLoop::handle(Peer& /*peer*/, const Refusal& refusal) {
  check_turn(!options_.head && !self_, "a refusal");
  end({.reason = fmt::format("cannot join the head at {}: {}",
                             comm::endpoint_text(options_.address, options_.port), log_safe(refusal.reason)),
       .requested = true});
}

void ControlLoop::handle(Peer& peer, Checksums checksums) {
  check_turn(options_.head && !peer.admitted, "a list of checksums");
  peer.checksums = std::move(checksums);
}

void ControlLoop::handle(Peer& peer, Roster roster) {
  check_turn(!options_.head && !self_, "a roster");
  members_ = roster.members;
  self_ = roster.self;
  peer.member = members_[0];
  shared_.set_roster(std::move(roster));
}

void ControlLoop::handle(Peer& peer, const Heartbeat& heartbeat) {
  if (std::exchange(peer.progress, heartbeat.progress) != heartbeat.progress) last_progress_ = now_;
}

void ControlLoop::handle(Peer& /*peer*/, const Entry& entry) {
  check_turn(self_.has_value(), "an entry");
  options_.head ? publish(entry) : shared_.add_entry(entry);
}

void ControlLoop::handle(Peer& /*peer*/, Envelope envelope) {
  check_turn(self_.has_value(), "a message");
  for (const int member : {envelope.sender, envelope.receiver})
    check_range(member, static_cast<int>(members_.size()) - 1);
  route(std::move(envelope));
}

void ControlLoop::handle(Peer& peer, const Stop& /*stop*/) {
  check_turn(!options_.head, "a stop");
  end({.reason = fmt::format("{} has stopped", name(peer)), .orderly = true});
}

void ControlLoop::handle(Peer& /*peer*/, const Lost& lost) { lose(log_safe(lost.reason)); }

// A node sees its own entry only when the head sends it back, so all members see the entries in one order.
void ControlLoop::publish(const Entry& entry) {
  if (options_.head) shared_.add_entry(entry);
  send_to_all(entry);
}

void ControlLoop::route(Envelope envelope) {
  if (envelope.receiver != self_) {
    Peer& next = *peers_[options_.head ? static_cast<std::size_t>(envelope.receiver - 1) : 0];
    next.link.send(encode(std::move(envelope)));
  } else if (listener_.received && !shared_.ending()) {
    listener_.received(envelope.sender, std::move(envelope.message));
  }
}

void ControlLoop::send_to_all(const Packet& packet) {
  const std::string body = encode(packet);
  for (const auto& peer : peers_) peer->link.send(body);
}

void ControlLoop::note_backlog() {
  std::size_t max_bytes = 0;
  for (const auto& peer : peers_) max_bytes = std::max(max_bytes, peer->link.unsent_bytes());
  unsent_bytes_ = max_bytes;
}

void ControlLoop::tick() {
  ticker_.expires_after(kTickInterval);
  ticker_.async_wait([this](boost::system::error_code) { tick(); });
  if (shared_.ending()) return;

  const Clock::time_point time = Clock::now();
  now_ += std::min(time - std::exchange(last_tick_, time), kMaxTickGap);
  send_heartbeats();
  check_peers();
  check_mesh();
  if (options_.head && !all_ready_) check_start_up();
}

void ControlLoop::send_heartbeats() {
  const std::uint64_t progress = progress_count();
  if (std::exchange(own_progress_, progress) != progress) last_progress_ = now_;
  for (const auto& peer : peers_) {
    // Any bytes are a sign of life, so a heartbeat need not queue behind others.
    if (peer->link.unsent_bytes() == 0) peer->link.send(encode(Heartbeat{progress}));
  }
}

void ControlLoop::check_peers() {
  for (const auto& peer : peers_) {
    const std::size_t bytes = peer->link.received_bytes();
    if (std::exchange(peer->bytes_heard, bytes) != bytes) peer->last_heard = now_;
    if (now_ - peer->last_heard > options_.silence_timeout) {
      lose(fmt::format("{} has been silent for {} s", name(*peer), options_.silence_timeout.count()));
    } else if (peer->link.unsent_bytes() > kMaxUnsentBytes) {
      lose(fmt::format("{} is over {} bytes behind in reading messages", name(*peer), kMaxUnsentBytes));
    }
  }
}

void ControlLoop::check_mesh() {
  if (comm::GlooMesh* mesh = mesh_) {
    if (const std::optional<std::string> link = mesh->broken_link()) shared_.suspect(*link);
    if (const std::optional<std::string> link = mesh->stalled_link(now_)) shared_.suspect(*link);
  }
  const std::optional<std::string> symptom = shared_.symptom();
  if (!symptom) return;
  if (!suspected_since_) suspected_since_ = now_;
  if (now_ - *suspected_since_ >= kDiagnosisTime) lose(*symptom);
}

// Any member's progress counts for all, since one that has none may be waiting for that one in an exchange.
void ControlLoop::check_start_up() {
  const std::optional<std::string> missing = missing_replicas(members_, options_.all_replicas);
  const std::string awaited = missing ? *missing : loading_members();
  all_ready_ = awaited.empty();
  if (all_ready_) return;

  const auto seconds = options_.ready_timeout.count();
  if (now_ - last_progress_ > options_.ready_timeout) {
    const std::string& refusal = rpc_port_->last_refusal();
    lose(missing ? fmt::format("no node came for {} within {} s{}{}", awaited, seconds,
                               refusal.empty() ? "" : "; ", refusal)
                 : fmt::format("loading has made no progress for {} s on {}", seconds, awaited));
  } else if (now_ >= next_reminder_) {
    next_reminder_ = now_ + kReminderInterval;
    log::info("Waiting for {} to {}", awaited,
              missing ? "join at " + comm::endpoint_text(rpc_port_->host(), options_.port) : "load");
  }
}

std::string ControlLoop::loading_members() const {
  std::string names;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    if (shared_.has_entry(ready_key(static_cast<int>(member)))) continue;
    names += (names.empty() ? "" : " and ") + describe(members_[member], member == 0);
  }
  return names;
}

// The other members are told before the listener, which may end the process.
void ControlLoop::finish(const Ending& ending) {
  const auto await_links = [this](Clock::duration timeout, bool (*is_done)(const Link&)) {
    comm::run_until(io_, Clock::now() + timeout, [&] {
      return std::ranges::all_of(
          peers_, [&](const auto& peer) { return peer->link.failure() || is_done(peer->link); });
    });
  };
  if (rpc_port_) rpc_port_->close();
  bool posts_taken = false;
  boost::asio::post(io_, [&] { posts_taken = true; });
  comm::run_until(io_, Clock::time_point::max(), [&] { return posts_taken; });

  if (!ending.orderly) {
    send_to_all(Lost{ending.reason});
  } else if (options_.head) {
    send_to_all(Stop{});
  }
  for (const auto& peer : peers_) peer->link.shut_down();
  await_links(kFlushTimeout, [](const Link& link) { return link.unsent_bytes() == 0; });

  if (!ending.requested) {
    if (ending.orderly && listener_.stopped) listener_.stopped();
    if (!ending.orderly && listener_.lost) listener_.lost(ending.reason);
  }
  if (comm::GlooMesh* mesh = mesh_) mesh->interrupt();
  await_links(kCloseTimeout, [](const Link& /*open*/) { return false; });
  peers_.clear();
  shared_.set_links_closed();
}

}  // namespace moesaic::control
