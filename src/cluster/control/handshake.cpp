#include "cluster/control/handshake.h"

#include <sys/socket.h>

#include <cerrno>
#include <thread>

#include "cluster/control/membership.h"
#include "cluster/control/secret.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kProtocol = "moesaic cluster 2";
constexpr std::size_t kMaxGreetingBytes = 8 << 10;

constexpr auto kDialTimeout = 3s;
constexpr auto kRedialPause = 200ms;
constexpr auto kDialReminderInterval = 10s;

// A fault that calling again will not mend.
struct Refused : Error {
  using Error::Error;
};

struct Greeting {
  std::string salt;
  std::string secret_file;  // the head's, or empty if its secret was given
};

void await_socket(pollfd request, Clock::time_point deadline) {
  if (Clock::now() >= deadline) fail("it does not answer");
  await_events({&request, 1}, deadline - Clock::now());
}

// The head sends nothing more until the node has begun TLS, so this takes none of TLS's bytes.
Greeting await_greeting(const Descriptor& socket) {
  const Clock::time_point deadline = Clock::now() + kDialTimeout;
  std::string bytes;
  std::optional<ParsedFrame> parsed;
  while (!parsed) {
    await_socket({socket.get(), POLLIN, 0}, deadline);
    char piece[1024];
    const ssize_t count = recv(socket.get(), piece, sizeof(piece), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count <= 0) fail("it closed the connection");
    bytes.append(piece, static_cast<std::size_t>(count));
    try {
      parsed = parse_frame(bytes, kMaxGreetingBytes);
    } catch (const Error&) {
      throw Refused("what answers there is not a moesaic head");
    }
  }
  const auto& [kind, fields] = parsed->frame;
  if (kind != FrameKind::Greeting || fields.size() != 3 || fields[0] != kProtocol)
    throw Refused("it is another version of moesaic");
  return {fields[1], printable(fields[2])};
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
    return key_ = secret_ ? derive_key(*secret_, head.salt) : random_key();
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

Link call_once(const JoinOptions& options, const Frame& hello, Credentials& credentials) {
  Descriptor socket = dial(options.address, options.port, kDialTimeout);
  const Greeting greeting = await_greeting(socket);
  Link link(TlsStream(std::move(socket), TlsStream::Role::Client, credentials.key_for(greeting)));
  link.send(hello);

  // The head may count this node as a member from here on, so it gets a member's time.
  for (const Clock::time_point deadline = Clock::now() + options.silence;;) {
    link.receive();
    link.flush();
    if (const std::optional<Frame> reply = link.next_frame(kMaxHelloBytes)) {
      if (reply->kind == FrameKind::Welcome) return link;
      throw Refused(reply->kind == FrameKind::Refusal ? printable(reply->fields[0])
                                                      : "it is another version of moesaic");
    }
    if (link.stream().wrong_key()) throw Refused(credentials.refusal(greeting));
    if (!link.stream().fault().empty()) throw Refused(link.stream().fault());
    if (link.closed()) fail("it closed the connection");
    await_socket(link.events(), deadline);
  }
}

}  // namespace

Link call_head(const JoinOptions& options) {
  Frame hello{FrameKind::Hello, {}};
  append_fields(hello.fields,
                Application{options.self, options.all_replicas, options.encrypt, options.facts});
  if (const std::size_t bytes = encode(hello).size(); bytes > kMaxHelloBytes)
    fail("the settings that nodes compare take {} bytes; the limit is {}", bytes, kMaxHelloBytes);

  Credentials credentials(options.secret);
  const std::string head = endpoint_text(options.address, options.port);
  const Clock::time_point deadline = Clock::now() + options.patience;
  for (Clock::time_point next_reminder;; std::this_thread::sleep_for(kRedialPause)) {
    try {
      return call_once(options, hello, credentials);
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

Acceptor open_rpc_port(const JoinOptions& options) {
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
  const std::string salt = random_key();
  std::string key = derive_key(*secret, salt);
  try {
    return {listen_on(options.address, options.port), std::move(key),
            encode({FrameKind::Greeting, {std::string(kProtocol), salt, secret_file}}), "the rpc port"};
  } catch (const Error& error) {
    fail("cannot listen for nodes on {} (--data-parallel-address, --data-parallel-rpc-port): {}",
         endpoint_text(options.address, options.port), error.what());
  }
}

std::optional<Applicant> welcome_a_node(Acceptor& port, const JoinOptions& options,
                                        std::span<const Member> members, Clock::time_point now) {
  while (std::optional<Acceptor::Arrival> caller = port.attend(now)) {
    Application application;
    std::optional<std::string> fault;
    try {
      application = parse_application(caller->hello.fields);
      fault = objection(options, members, application);
    } catch (const Error& error) {
      fault = error.what();
    }
    if (fault) {
      port.refuse(std::move(caller->link), caller->host, printable(*fault), now);
      continue;
    }
    caller->link.send({FrameKind::Welcome, {}});
    application.member.address = caller->host;
    return Applicant{std::move(application.member), std::move(caller->link)};
  }
  return std::nullopt;
}

}  // namespace moesaic::comm
