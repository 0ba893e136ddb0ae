#include "comm/cluster/handshake.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "core/error.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kProtocol = "moesaic cluster 1";
constexpr std::size_t kMaxHandshakeBytes = 256 << 10;

constexpr auto kDialTimeout = 3s;
constexpr auto kRedialPause = 200ms;
constexpr auto kDialReminderInterval = 10s;

// When there are more callers, the oldest goes. A node that is dropped calls again.
constexpr std::size_t kMaxCallers = 64;
constexpr int kAcceptsPerTurn = 8;
constexpr auto kCallerTimeout = 10s;
constexpr auto kPauseWithoutDescriptors = 1s;
constexpr int kWarningsPerMinute = 20;

// Empty without a secret. The kind of frame that will carry it keeps one end's proof from serving the other.
std::string proof(const std::optional<std::string>& secret, FrameKind carrier, const std::string& head_nonce,
                  const std::string& node_nonce) {
  if (!secret) return {};
  const std::string text = encode({carrier, {std::string(kProtocol), head_nonce, node_nonce}});
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  if (HMAC(EVP_sha256(), secret->data(), static_cast<int>(secret->size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest, &size) == nullptr) {
    fail("OpenSSL cannot compute an HMAC of the shared secret");
  }
  return {digest, digest + size};
}

std::optional<std::string> secret_fault(const std::string& head_proof, const std::string& node_proof) {
  if (head_proof.empty() != node_proof.empty()) {
    return head_proof.empty() ? "the node has a shared secret and the head has none"
                              : "the head has a shared secret and the node has none";
  }
  if (head_proof.size() == node_proof.size() &&
      CRYPTO_memcmp(head_proof.data(), node_proof.data(), head_proof.size()) == 0) {
    return std::nullopt;
  }
  return "the shared secret differs between the head and the node";
}

// A fault that calling again will not mend.
struct Refused : Error {
  using Error::Error;
};

Frame await_frame(Link& link, Clock::time_point deadline) {
  for (;;) {
    link.flush();
    link.receive();
    try {
      if (std::optional<Frame> frame = link.next_frame(kMaxHandshakeBytes)) return std::move(*frame);
    } catch (const Error&) {
      throw Refused("what answers there is not a moesaic head");
    }
    if (link.closed()) fail("it closed the connection");
    if (Clock::now() >= deadline) fail("it does not answer");
    pollfd request = link.events();
    await_events({&request, 1}, deadline - Clock::now());
  }
}

Link call_once(const JoinOptions& options) {
  Link link(dial(options.address, options.port, kDialTimeout));
  const Frame challenge = await_frame(link, Clock::now() + kDialTimeout);
  if (challenge.kind != FrameKind::Challenge || challenge.fields[0] != kProtocol) {
    throw Refused("it is another version of moesaic");
  }
  const std::string& head_nonce = challenge.fields[1];
  const std::string nonce = make_nonce();
  Frame hello{FrameKind::Hello, {nonce, proof(options.secret, FrameKind::Hello, head_nonce, nonce)}};
  append_fields(hello.fields, Application{options.self, options.all_replicas, options.facts});
  if (const std::size_t bytes = encode(hello).size(); bytes > kMaxHandshakeBytes) {
    throw Refused(
        fmt::format("the settings to compare take {} bytes; the limit is {}", bytes, kMaxHandshakeBytes));
  }
  link.send(hello);

  // The head may count this node as a member from here on, so it gets a member's time.
  const Frame reply = await_frame(link, Clock::now() + options.silence);
  if (reply.kind == FrameKind::Refusal) throw Refused(printable(reply.fields[0]));
  if (reply.kind != FrameKind::Welcome) throw Refused("it is another version of moesaic");
  if (auto fault =
          secret_fault(reply.fields[0], proof(options.secret, FrameKind::Welcome, head_nonce, nonce))) {
    throw Refused(*fault);
  }
  return link;
}

}  // namespace

std::string make_nonce() {
  unsigned char bytes[kNonceBytes];
  if (RAND_bytes(bytes, sizeof(bytes)) != 1) fail("OpenSSL has no random bytes");
  return {bytes, bytes + sizeof(bytes)};
}

Link call_head(const JoinOptions& options) {
  const std::string head = endpoint_text(options.address, options.port);
  const Clock::time_point deadline = Clock::now() + options.patience;
  for (Clock::time_point next_reminder;; std::this_thread::sleep_for(kRedialPause)) {
    try {
      return call_once(options);
    } catch (const Refused& refusal) {
      fail("cannot join the head at {}: {}", head, refusal.what());
    } catch (const Error& error) {
      const Clock::time_point now = Clock::now();
      if (now >= deadline) {
        fail("the head at {} was not reached within {} s: {}", head, options.patience.count(), error.what());
      }
      if (now < next_reminder) continue;
      log::info("Waiting for the head at {}: {}", head, error.what());
      next_reminder = now + kDialReminderInterval;
    }
  }
}

Reception::Reception(const JoinOptions& options) : options_(options) {
  try {
    listener_ = listen_on(options.address, options.port);
  } catch (const Error& error) {
    fail("cannot listen for nodes on {} (--data-parallel-address, --data-parallel-rpc-port): {}",
         endpoint_text(options.address, options.port), error.what());
  }
}

void Reception::add_events(std::vector<pollfd>& requests, Clock::time_point now) const {
  if (now >= next_accept_) requests.push_back({listener_.get(), POLLIN, 0});
  for (const Caller& caller : callers_) requests.push_back(caller.link.events());
}

std::optional<Reception::Arrival> Reception::attend(std::span<const Member> members, Clock::time_point now) {
  accept_callers(now);
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    std::optional<Arrival> arrival;
    try {
      caller->link.flush();
      caller->link.receive();
      if (const std::optional<Frame> hello = caller->link.next_frame(kMaxHandshakeBytes)) {
        if (std::optional<Member> member = answer(*caller, *hello, members, now)) {
          arrival.emplace(Arrival{std::move(*member), std::move(caller->link)});
        }
      } else if (!caller->link.closed() && now < caller->deadline) {
        ++caller;
        continue;
      }
    } catch (const Error& error) {
      warn(fmt::format("Ignored a caller at {} on the rpc port: {}", caller->host, error.what()), now);
    }
    caller = callers_.erase(caller);
    if (arrival) return arrival;
  }
  return std::nullopt;
}

void Reception::accept_callers(Clock::time_point now) {
  for (int count = 0; count < kAcceptsPerTurn && now >= next_accept_; ++count) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE) next_accept_ = now + kPauseWithoutDescriptors;
      return;
    }
    if (callers_.size() == kMaxCallers) callers_.pop_front();
    std::string host = remote_host(socket);
    callers_.push_back({Link(std::move(socket)), std::move(host), make_nonce(), now + kCallerTimeout});
    callers_.back().link.send({FrameKind::Challenge, {std::string(kProtocol), callers_.back().nonce}});
  }
}

std::optional<Member> Reception::answer(Caller& caller, const Frame& hello, std::span<const Member> members,
                                        Clock::time_point now) {
  if (hello.kind != FrameKind::Hello) fail("it did not ask to join");
  const std::string& nonce = hello.fields[0];
  Application application = parse_application(std::span(hello.fields).subspan(2));

  // The secret comes first, since any other reason tells the caller the head's settings.
  std::optional<std::string> fault =
      secret_fault(proof(options_.secret, FrameKind::Hello, caller.nonce, nonce), hello.fields[1]);
  if (!fault) fault = objection(options_, members, application);
  if (fault) {
    const std::string reason = printable(*fault);
    last_refusal_ = fmt::format("a node at {} was refused: {}", caller.host, reason);
    warn(fmt::format("Refused a node at {}: {}", caller.host, reason), now);
    caller.link.send({FrameKind::Refusal, {reason}});
    return std::nullopt;
  }
  caller.link.send({FrameKind::Welcome, {proof(options_.secret, FrameKind::Welcome, caller.nonce, nonce)}});
  application.member.address = caller.host;
  return std::move(application.member);
}

void Reception::warn(const std::string& text, Clock::time_point now) {
  if (now >= warnings_expire_) {
    warnings_expire_ = now + 1min;
    warnings_ = 0;
  }
  if (warnings_ == kWarningsPerMinute) return;
  ++warnings_;
  log::warning("{}", text);
}

}  // namespace moesaic::comm
