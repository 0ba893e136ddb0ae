#include "cluster/control/handshake.h"

#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <variant>

#include "cluster/control/protocol.h"
#include "cluster/control/secret.h"
#include "comm/net/frame.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic::control {
namespace {

using namespace std::chrono_literals;
using comm::Clock;
using comm::Link;
using comm::log_safe;

constexpr const char* kOtherVersion = "it is another version of moesaic";
constexpr std::size_t kMaxGreetingBytes = 8 << 10;

constexpr auto kDialTimeout = 3s;
constexpr auto kRedialPause = 200ms;
constexpr auto kDialReminderInterval = 10s;

// A fault that calling again will not mend.
struct Refused : Error {
  using Error::Error;
};

[[noreturn]] void fail_to_answer(const Link& link) {
  throw Error(link.failure() ? link.failure()->reason : "it does not answer");
}

Greeting await_greeting(Link& link) {
  const std::optional<std::string> body = link.await_frame(kMaxGreetingBytes, Clock::now() + kDialTimeout);
  if (link.failure() && link.failure()->kind == Link::Failure::Kind::BadFrame)
    throw Refused("what answers there is not a moesaic head");
  if (!body) fail_to_answer(link);
  Greeting greeting;
  try {
    greeting = decode_greeting(*body);
  } catch (const Error&) {
    throw Refused(kOtherVersion);
  }
  if (greeting.protocol != kProtocol) throw Refused(kOtherVersion);
  greeting.secret_file = log_safe(greeting.secret_file);
  return greeting;
}

// A node's secret, and its key for the head that it has reached.
class Credentials {
 public:
  explicit Credentials(const std::optional<std::string>& given)
      : secret_(given), file_(given ? std::nullopt : default_secret_file()) {}

  // The file is first read here, since a head that shares it may only just have made it. Without a secret the
  // node tries a random key, so that the head logs the refusal too.
  const std::string& key_for(const Greeting& head) {
    if (salt_ == head.salt) return key_;
    try {
      if (file_) secret_ = read_copied_secret(*file_);
    } catch (const Error& error) {
      throw Refused(fmt::format("{}; {}", error.what(), advice(head)));
    }
    salt_ = head.salt;
    return key_ = secret_ ? derive_key(*secret_, head.salt) : comm::random_key();
  }

  std::string refusal(const Greeting& head) const {
    return fmt::format("{}; {}",
                       secret_ ? "the shared secret differs between the head and the node"
                               : "the head has a shared secret and the node has none",
                       advice(head));
  }

 private:
  std::string advice(const Greeting& head) const {
    if (head.secret_file.empty())
      return fmt::format("give this node the secret that the head has in {} or {}", kSecretVariable,
                         kSecretFlag);
    if (!file_) return fmt::format("copy {} from the head, and name it in {}", head.secret_file, kSecretFlag);
    return fmt::format("copy {} from the head to {} here", head.secret_file, file_->string());
  }

  std::optional<std::string> secret_;
  std::optional<std::filesystem::path> file_;
  std::optional<std::string> salt_;
  std::string key_;
};

Link call_once(comm::IoContext& io, const JoinOptions& options, const std::string& hello,
               Credentials& credentials) {
  Link link(comm::dial(io, options.address, options.port, kDialTimeout));
  const Greeting greeting = await_greeting(link);
  link.start_tls(comm::TlsSession::Role::Client, credentials.key_for(greeting));
  link.send(hello);

  // The head may count this node as a member from here on, so the node waits as long as a member would.
  const std::optional<std::string> body =
      link.await_frame(comm::kMaxHelloBytes, Clock::now() + options.silence_timeout);
  if (!body) {
    const Link::Failure failure = link.failure().value_or(Link::Failure{});
    if (failure.kind == Link::Failure::Kind::WrongKey) throw Refused(credentials.refusal(greeting));
    if (failure.kind == Link::Failure::Kind::Tls) throw Refused(failure.reason);
    fail_to_answer(link);
  }
  const Packet answer = decode_packet(*body);
  if (const auto* refusal = std::get_if<Refusal>(&answer)) throw Refused(log_safe(refusal->reason));
  if (!std::holds_alternative<Welcome>(answer)) throw Refused(kOtherVersion);
  return link;
}

}  // namespace

Link call_head(comm::IoContext& io, const JoinOptions& options) {
  const std::string hello = encode(Hello{options.self, options.all_replicas, options.encrypt, options.facts});
  if (hello.size() > comm::kMaxHelloBytes)
    fail("the settings that nodes compare take {} bytes; the limit is {}", hello.size(),
         comm::kMaxHelloBytes);

  Credentials credentials(options.secret);
  const std::string head = comm::endpoint_text(options.address, options.port);
  const Clock::time_point deadline = Clock::now() + options.ready_timeout;
  for (Clock::time_point next_reminder;; std::this_thread::sleep_for(kRedialPause)) {
    try {
      return call_once(io, options, hello, credentials);
    } catch (const Refused& refusal) {
      fail("cannot join the head at {}: {}", head, refusal.what());
    } catch (const Error& error) {
      const Clock::time_point now = Clock::now();
      if (now >= deadline) {
        fail("the head at {} was not reached within {} s: {}", head, options.ready_timeout.count(),
             error.what());
      }
      if (now < next_reminder) continue;
      log::info("Waiting for the head at {}: {}", head, error.what());
      next_reminder = now + kDialReminderInterval;
    }
  }
}

std::unique_ptr<comm::Acceptor> open_rpc_port(comm::IoContext& io, const JoinOptions& options,
                                              comm::Acceptor::OnArrival on_arrival) {
  std::optional<std::string> secret = options.secret;
  std::string secret_file;
  if (!secret) {
    const std::optional<std::filesystem::path> file = default_secret_file();
    if (!file) {
      fail(
          "this user has no home folder for the nodes' secret; set XDG_CONFIG_HOME, or give the secret in {} "
          "or {}",
          kSecretVariable, kSecretFlag);
    }
    secret = read_or_create_secret(*file);
    secret_file = file->string();
    log::info("Nodes need the secret in {} to join", secret_file);
  }
  const std::string salt = comm::random_key();
  comm::Acceptor::Options port{.name = "the rpc port",
                               .key = derive_key(*secret, salt),
                               .greeting = encode(Greeting{.salt = salt, .secret_file = secret_file}),
                               .on_arrival = std::move(on_arrival)};
  try {
    return std::make_unique<comm::Acceptor>(comm::listen_on(io, options.address, options.port),
                                            std::move(port));
  } catch (const Error& error) {
    fail("cannot listen for nodes on {} (--data-parallel-address, --data-parallel-rpc-port): {}",
         comm::endpoint_text(options.address, options.port), error.what());
  }
}

}  // namespace moesaic::control
