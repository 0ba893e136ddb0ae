#include "comm/net/acceptor.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "core/error.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

// When there are more callers, one goes. A node that is dropped calls again.
constexpr std::size_t kMaxCallers = 64;
constexpr int kAcceptsPerTurn = 8;
constexpr auto kCallerTimeout = 10s;
constexpr auto kPauseWithoutDescriptors = 1s;
constexpr int kWarningsPerMinute = 20;

}  // namespace

Acceptor::Acceptor(Descriptor listener, std::string key, std::string greeting, std::string name)
    : listener_(std::move(listener)),
      key_(std::move(key)),
      greeting_(std::move(greeting)),
      name_(std::move(name)) {}

void Acceptor::add_events(std::vector<pollfd>& requests, Clock::time_point now) const {
  if (now >= next_accept_) requests.push_back({listener_.get(), POLLIN, 0});
  for (const Caller& caller : callers_) requests.push_back(caller.link.events());
}

std::optional<Acceptor::Arrival> Acceptor::attend(Clock::time_point now) {
  accept_callers(now);
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    std::optional<Arrival> arrival;
    try {
      if (std::optional<Frame> hello = hear(*caller, now)) {
        arrival.emplace(Arrival{std::move(caller->link), caller->host, std::move(*hello)});
      } else if (!caller->link.closed() && now < caller->deadline) {
        ++caller;
        continue;
      }
    } catch (const Error& error) {
      warn(fmt::format("Ignored a caller at {} on {}: {}", caller->host, name_, error.what()), now);
    }
    caller = callers_.erase(caller);
    if (arrival) return arrival;
  }
  return std::nullopt;
}

std::optional<Frame> Acceptor::hear(Caller& caller, Clock::time_point now) {
  caller.link.flush();
  caller.link.receive();
  if (caller.refused) return std::nullopt;
  const TlsStream& stream = caller.link.stream();
  if (stream.wrong_key()) {
    note_refusal(caller.host, "the shared secret differs, or the node has none", now);
    return std::nullopt;
  }
  if (!stream.fault().empty()) throw Error(stream.fault());
  std::optional<Frame> hello = caller.link.next_frame(kMaxHelloBytes);
  if (hello && hello->kind != FrameKind::Hello) fail("it did not ask to join");
  return hello;
}

void Acceptor::accept_callers(Clock::time_point now) {
  for (int count = 0; count < kAcceptsPerTurn && now >= next_accept_; ++count) {
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted) {
      if (errno == EMFILE || errno == ENFILE) next_accept_ = now + kPauseWithoutDescriptors;
      return;
    }
    // A new socket has room for all of it.
    if (::send(accepted.get(), greeting_.data(), greeting_.size(), MSG_NOSIGNAL) != std::ssize(greeting_))
      continue;
    if (callers_.size() >= kMaxCallers) drop_a_caller();
    std::string host = remote_host(accepted);
    callers_.push_back({Link(TlsStream(std::move(accepted), TlsStream::Role::Server, key_)), std::move(host),
                        now + kCallerTimeout});
  }
}

// Drops the oldest caller of the host that has the most, so that one host's flood displaces only itself.
void Acceptor::drop_a_caller() {
  std::map<std::string, int> counts;
  for (const Caller& caller : callers_) ++counts[caller.host];
  callers_.erase(std::ranges::max_element(callers_, {}, [&](const Caller& caller) {
    return caller.link.stream().established() ? 0 : counts[caller.host];
  }));
}

// To close a socket with bytes unread would reset it, and might drop the refusal.
void Acceptor::refuse(Link link, const std::string& host, const std::string& reason, Clock::time_point now) {
  note_refusal(host, reason, now);
  link.send({FrameKind::Refusal, {reason}});
  callers_.push_back({std::move(link), host, now + kCallerTimeout, true});
}

void Acceptor::note_refusal(const std::string& host, const std::string& reason, Clock::time_point now) {
  last_refusal_ = fmt::format("a node at {} was refused: {}", host, printable(reason));
  warn(fmt::format("Refused a node at {}: {}", host, printable(reason)), now);
}

void Acceptor::warn(const std::string& text, Clock::time_point now) {
  if (now >= warnings_expire_) {
    warnings_expire_ = now + 1min;
    warnings_ = 0;
  }
  if (warnings_ == kWarningsPerMinute) return;
  ++warnings_;
  log::warning("{}", text);
}

}  // namespace moesaic::comm
