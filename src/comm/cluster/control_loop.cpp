#include "comm/cluster/control_loop.h"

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
    reception_.emplace(options_);
    members_.push_back(options_.self);
    members_[0].address = reception_->host();
  } else {
    Link link = call_head(options_);
    const Member head{.replicas = 0, .address = remote_host(link.socket())};
    peers_.push_back({head, std::move(link), now_, {}});
    log::info("Joined the head at {}", endpoint_text(head.address, options_.port));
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
  if (reception_) reception_->add_events(requests, now_);
  await_events(requests, next_beat_ - now_);

  const Clock::time_point time = Clock::now();
  now_ += std::min(time - std::exchange(last_turn_, time), kLongestTurn);
}

void ControlLoop::admit_nodes() {
  while (std::optional<Reception::Arrival> arrival = reception_->attend(members_, now_)) {
    members_.push_back(arrival->member);
    peers_.push_back({arrival->member, std::move(arrival->link), now_, {}});
    last_progress_ = now_;
    log::info("Joined by {}", name(peers_.back()));
  }
  if (!self_ && !missing_replicas(members_, options_.all_replicas)) announce_roster();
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
  if (peer.link.closed()) lose(fmt::format("{} is gone: its connection closed", name(peer)));
}

void ControlLoop::handle(Peer& peer, Frame frame) {
  const bool from_head = !options_.head;
  if (frame.kind == FrameKind::Beat) {
    const bool advanced = std::exchange(peer.progress, frame.fields[0]) != frame.fields[0];
    if (advanced && self_) last_progress_ = now_;
  } else if (frame.kind == FrameKind::Lost) {
    lose(printable(frame.fields[0]));
  } else if (frame.kind == FrameKind::Stop && from_head) {
    shared_.end({.reason = fmt::format("{} has stopped", name(peer)), .orderly = true});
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

// Takes an entry or a message a step further.
void ControlLoop::route(Frame frame, bool from_head) {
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
  if (std::exchange(own_progress_, progress) != progress && self_) last_progress_ = now_;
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
  if (const GlooMesh* mesh = mesh_) {
    if (const std::optional<std::string> link = mesh->broken_link()) shared_.suspect(*link);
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
    const std::string& refusal = reception_->last_refusal();
    lose(missing ? fmt::format("no node came for {} within {} s{}{}", awaited, patience,
                               refusal.empty() ? "" : "; ", refusal)
                 : fmt::format("loading has made no progress for {} s on {}", patience, awaited));
  } else if (now_ >= next_reminder_) {
    next_reminder_ = now_ + kReminderInterval;
    log::info("Waiting for {} to {}", awaited,
              missing ? "join at " + endpoint_text(reception_->host(), options_.port) : "load");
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
  reception_.reset();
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
