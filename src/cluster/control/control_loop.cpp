#include "cluster/control/control_loop.h"

#include <sys/socket.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

constexpr auto kBeatInterval = 250ms;
// A turn that takes longer means that this process was not running.
constexpr Clock::duration kLongestTurn = 2 * kBeatInterval;
constexpr auto kReminderInterval = 10s;
// For the news of a loss to overtake the broken link that it caused.
constexpr auto kDiagnosisTime = 1s;
constexpr auto kFarewellTime = 1s;

constexpr std::size_t kMaxBodyBytes = kMaxMessageBytes + 64;
constexpr std::size_t kMaxUnsentBytes = 2 * kMaxMessageBytes;

}  // namespace

std::string ready_key(int member) { return fmt::format("ready/{}", member); }

ControlLoop::ControlLoop(JoinOptions options, Cluster::Listener listener, SharedState& shared)
    : options_(std::move(options)), listener_(std::move(listener)), shared_(shared) {
  if (options_.head) {
    rpc_port_.emplace(open_rpc_port(options_));
    members_.push_back(options_.self);
    members_[0].address = local_host(rpc_port_->socket());
  } else {
    Link link = call_head(options_);
    const Member head{.replicas = 0, .address = remote_host(link.socket())};
    peers_.push_back({head, std::move(link), now_, {}});
  }
}

void ControlLoop::watch(GlooMesh& mesh) {
  mesh_ = &mesh;
  if (shared_.ending()) mesh.interrupt();
}

void ControlLoop::run() {
  while (!shared_.ending()) {
    try {
      turn();
    } catch (const std::exception& error) {
      lose(fmt::format("the connections between the nodes failed: {}", error.what()));
    }
  }
  finish(*shared_.ending());
}

void ControlLoop::turn() {
  await_work();
  for (Frame& frame : shared_.take_posted()) route(std::move(frame), options_.head);
  std::size_t unsent_bytes = 0;
  for (Peer& peer : peers_) {
    listen_to(peer);
    unsent_bytes = std::max(unsent_bytes, peer.link.unsent_bytes());
  }
  shared_.set_unsent_bytes(unsent_bytes);
  if (options_.head) admit_nodes();
  if (now_ < next_beat_) return;

  next_beat_ = now_ + kBeatInterval;
  beat();
  check_peers();
  check_mesh();
  if (options_.head && !all_ready_) check_start_up();
}

void ControlLoop::await_work() {
  std::vector<pollfd> requests{shared_.events()};
  for (const Peer& peer : peers_) requests.push_back(peer.link.events());
  if (rpc_port_) rpc_port_->add_events(requests, now_);
  await_events(requests, next_beat_ - now_);

  const Clock::time_point time = Clock::now();
  now_ += std::min(time - std::exchange(last_turn_, time), kLongestTurn);
}

void ControlLoop::admit_nodes() {
  while (std::optional<Applicant> applicant = welcome_a_node(*rpc_port_, options_, members_, now_)) {
    members_.push_back(applicant->member);
    peers_.push_back({applicant->member, std::move(applicant->link), now_, {}});
    last_progress_ = now_;
  }
  if (self_ || !checksums_) return;
  compare_checksums();
  if (std::ranges::all_of(peers_, &Peer::admitted) && !missing_replicas(members_, options_.all_replicas))
    announce_roster();
}

// A node that is refused frees its ranks for another.
void ControlLoop::compare_checksums() {
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    if (const std::optional<Frame> checksums = std::exchange(peer->checksums, std::nullopt)) {
      if (const std::optional<std::string> fault = checksums_->add(name(*peer), checksums->fields)) {
        rpc_port_->refuse(std::move(peer->link), peer->member.address, *fault, now_);
        members_.erase(members_.begin() + 1 + (peer - peers_.begin()));
        peer = peers_.erase(peer);
        continue;
      }
      peer->admitted = true;
      peer->link.send({FrameKind::Welcome, {}});
      log::info("Joined by {}", name(*peer));
    }
    ++peer;
  }
}

void ControlLoop::announce_roster() {
  std::ranges::sort(peers_, {}, [](const Peer& peer) { return peer.member.first_replica; });
  std::ranges::transform(peers_, members_.begin() + 1, &Peer::member);
  if (!peers_.empty()) members_[0].address = local_host(peers_.back().link.socket());

  Frame roster{FrameKind::Roster, {""}};
  for (const Member& member : members_) append_fields(roster.fields, member);
  for (std::size_t index = 0; index < peers_.size(); ++index) {
    roster.fields[0] = std::to_string(index + 1);
    peers_[index].link.send(roster);
  }
  self_ = 0;
  checksums_.reset();
  next_reminder_ = now_ + kReminderInterval;
  shared_.set_roster({members_, 0, members_[0].address});
}

void ControlLoop::listen_to(Peer& peer) {
  peer.link.flush();
  if (peer.link.receive()) peer.last_heard = now_;
  try {
    while (std::optional<Frame> frame = peer.link.next_frame(kMaxBodyBytes)) handle(peer, std::move(*frame));
  } catch (const Error& error) {
    lose(fmt::format("{} broke the protocol: {}", name(peer), error.what()));
  }
  if (const std::string& fault = peer.link.stream().fault(); !fault.empty())
    lose(fmt::format("the link to {} has failed: {}", name(peer), fault));
  if (peer.link.closed()) lose(fmt::format("{} is gone: its connection closed", name(peer)));
}

void ControlLoop::handle(Peer& peer, Frame frame) {
  const bool from_head = !options_.head;
  if (frame.kind == FrameKind::Beat) {
    const bool advanced = std::exchange(peer.progress, frame.fields[0]) != frame.fields[0];
    if (advanced) last_progress_ = now_;
  } else if (frame.kind == FrameKind::Lost) {
    lose(printable(frame.fields[0]));
  } else if (frame.kind == FrameKind::Stop && from_head) {
    shared_.end({.reason = fmt::format("{} has stopped", name(peer)), .orderly = true});
  } else if (frame.kind == FrameKind::Checksums && !from_head && !peer.admitted) {
    peer.checksums = std::move(frame);
  } else if (frame.kind == FrameKind::Welcome && from_head && !self_) {
    log::info("Joined the head at {}", endpoint_text(peer.member.address, options_.port));
  } else if (frame.kind == FrameKind::Refusal && from_head && !self_) {
    // The cluster's constructor throws this, so the listener need not be told.
    shared_.end(
        {.reason = fmt::format("cannot join the head at {}: {}",
                               endpoint_text(options_.address, options_.port), printable(frame.fields[0])),
         .requested = true});
  } else if (frame.kind == FrameKind::Roster && from_head && !self_) {
    members_ = parse_members(std::span(frame.fields).subspan(1));
    self_ = parse_number(frame.fields[0], static_cast<int>(members_.size()) - 1);
    peer.member = members_[0];
    shared_.set_roster({members_, *self_, local_host(peer.link.socket())});
  } else if ((frame.kind == FrameKind::Entry || frame.kind == FrameKind::Message) && self_) {
    route(std::move(frame), from_head);
  } else {
    fail("a frame of kind {:#04x} came out of turn", static_cast<int>(frame.kind));
  }
}

// Takes an entry, a message or this member's own checksums a step further.
void ControlLoop::route(Frame frame, bool from_head) {
  if (frame.kind == FrameKind::Checksums) {
    if (options_.head) {
      checksums_.emplace().add(describe(members_[0], true), frame.fields);
    } else {
      peers_[0].link.send(frame);
    }
    return;
  }
  if (frame.kind == FrameKind::Entry) {
    if (options_.head || from_head) shared_.add_entry(frame.fields[0], frame.fields[1]);
    if (options_.head || !from_head) {
      for (Peer& peer : peers_) peer.link.send(frame);
    }
    return;
  }
  const int last = static_cast<int>(members_.size()) - 1;
  const int sender = parse_number(frame.fields[0], last);
  const int receiver = parse_number(frame.fields[1], last);
  if (receiver != self_) {
    peers_[options_.head ? static_cast<std::size_t>(receiver - 1) : 0].link.send(frame);
  } else if (listener_.received && !shared_.ending()) {
    listener_.received(sender, std::move(frame.fields[2]));
  }
}

void ControlLoop::beat() {
  const std::string progress = std::to_string(progress_count());
  if (std::exchange(own_progress_, progress) != progress) last_progress_ = now_;
  for (Peer& peer : peers_) {
    // Any bytes are a sign of life, so a beat need not queue behind others.
    if (peer.link.unsent_bytes() == 0) peer.link.send({FrameKind::Beat, {progress}});
  }
}

void ControlLoop::check_peers() {
  for (const Peer& peer : peers_) {
    if (now_ - peer.last_heard > options_.silence) {
      lose(fmt::format("{} has been silent for {} s", name(peer), options_.silence.count()));
    } else if (peer.link.unsent_bytes() > kMaxUnsentBytes) {
      lose(fmt::format("{} is over {} bytes behind in reading messages", name(peer), kMaxUnsentBytes));
    }
  }
}

void ControlLoop::check_mesh() {
  if (GlooMesh* mesh = mesh_) {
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

  const auto patience = options_.patience.count();
  if (now_ - last_progress_ > options_.patience) {
    const std::string& refusal = rpc_port_->last_refusal();
    lose(missing ? fmt::format("no node came for {} within {} s{}{}", awaited, patience,
                               refusal.empty() ? "" : "; ", refusal)
                 : fmt::format("loading has made no progress for {} s on {}", patience, awaited));
  } else if (now_ >= next_reminder_) {
    next_reminder_ = now_ + kReminderInterval;
    log::info("Waiting for {} to {}", awaited,
              missing ? "join at " + endpoint_text(local_host(rpc_port_->socket()), options_.port) : "load");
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

// The others are told first, since the listener may end the process.
void ControlLoop::finish(const Ending& ending) {
  rpc_port_.reset();
  for (Frame& frame : shared_.take_posted()) route(std::move(frame), options_.head);
  for (Peer& peer : peers_) {
    if (!ending.orderly) {
      peer.link.send({FrameKind::Lost, {ending.reason}});
    } else if (options_.head) {
      peer.link.send({FrameKind::Stop, {}});
    }
  }
  if (!ending.requested) {
    if (ending.orderly && listener_.stopped) listener_.stopped();
    if (!ending.orderly && listener_.lost) listener_.lost(ending.reason);
  }
  if (GlooMesh* mesh = mesh_) mesh->interrupt();
  await_closing();
  peers_.clear();
  shared_.set_farewell_said();
}

// To close a socket with bytes unread would reset it, and drop those that are still on their way out.
void ControlLoop::await_closing() {
  const Clock::time_point deadline = Clock::now() + kFarewellTime;
  while (Clock::now() < deadline) {
    std::vector<pollfd> requests;
    for (Peer& peer : peers_) {
      peer.link.flush();
      if (peer.link.unsent_bytes() == 0) shutdown(peer.link.socket().get(), SHUT_WR);
      peer.link.receive();
      if (!peer.link.closed()) requests.push_back(peer.link.events());
    }
    if (requests.empty()) return;
    await_events(requests, deadline - Clock::now());
  }
}

}  // namespace moesaic::comm
