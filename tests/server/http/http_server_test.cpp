#include "server/http/http_server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <semaphore>
#include <thread>

// These tests cover the limits that are too large or too slow to reach through the real program.
namespace moesaic {
namespace {

using namespace std::chrono_literals;
using testing::StartsWith;

constexpr std::chrono::seconds kPatience{60};
constexpr std::string_view kQuickRequest = "GET /quick HTTP/1.1\r\nConnection: close\r\n\r\n";

class Client {
 public:
  Client(int port, std::string_view request) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval timeout{.tv_sec = kPatience.count()};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    const sockaddr_in address{AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(send(socket_, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  }
  ~Client() { close(socket_); }

  std::string read_until_closed() const {
    std::string received;
    char buffer[1 << 16];
    ssize_t size = 0;
    while ((size = recv(socket_, buffer, sizeof buffer, 0)) > 0) received.append(buffer, size);
    EXPECT_EQ(size, 0);
    return received;
  }

  // Returns fewer bytes if the server closes the connection or stays silent.
  std::string read_through(std::string_view end) const {
    std::string received;
    for (char byte = 0; !received.ends_with(end) && recv(socket_, &byte, 1, 0) == 1;) received += byte;
    return received;
  }

  bool is_open() const {
    char byte = 0;
    return recv(socket_, &byte, 1, MSG_DONTWAIT | MSG_PEEK) != 0;
  }

 private:
  int socket_;
};

// Answers /quick, streams nothing to /silent and far more than a socket's buffers hold to /flood, and leaves
// any other path waiting.
class TestServer {
 public:
  static constexpr std::size_t kFloodBytes = 32 << 20;

  explicit TestServer(const HttpLimits& limits)
      : server_({.host = "127.0.0.1", .port = 0, .access_log = false, .shutdown_timeout = 0s}, limits) {
    server_.listen();
    thread_ = std::jthread([this] {
      server_.run({[](const HttpRequest&) { return true; },
                   [this](auto request, auto responder) { serve(request, *responder); },
                   [](const HttpRequest&, int status, const std::string& reason) {
                     return HttpResponse{.status = status, .body = reason};
                   }});
    });
  }
  ~TestServer() { std::raise(SIGTERM); }

  Client connect(std::string_view request) const { return Client(server_.port(), request); }
  bool sees_request() { return requests_.try_acquire_for(kPatience); }
  bool sees_disconnect() { return disconnects_.try_acquire_for(kPatience); }

 private:
  void serve(const HttpRequest& request, HttpResponder& responder) {
    if (request.path == "/abort") responder.abort();
    responder.on_interruption([this](Interruption) { disconnects_.release(); });
    if (request.path == "/quick") responder.send({});
    if (request.path == "/silent") responder.open_stream("text/event-stream", kKeepAliveComment);
    if (request.path == "/flood") {
      responder.open_stream("text/plain", "");
      const std::string piece(kFloodBytes / 32, 'a');
      for (int i = 0; i < 32; ++i) responder.write(piece);
      responder.close_stream("");
    }
    requests_.release();
  }

  std::counting_semaphore<> requests_{0};
  std::counting_semaphore<> disconnects_{0};
  HttpServer server_;
  std::jthread thread_;
};

TEST(HttpServer, DropsIdleSlowAndStalledClientsButNotThoseThatWaitForAReply) {
  TestServer server({.idle = 1s, .request = 1s, .stall = 1s});
  const Client waiting = server.connect("GET /wait HTTP/1.1\r\n\r\n");
  const Client stalled = server.connect("GET /flood HTTP/1.1\r\n\r\n");
  const Client idle = server.connect("");
  const Client slow = server.connect("POST /quick HTTP/1.1\r\nContent-Length: 2\r\n\r\n{");

  EXPECT_EQ(idle.read_until_closed(), "");
  EXPECT_THAT(slow.read_until_closed(), StartsWith("HTTP/1.1 408"));
  EXPECT_TRUE(server.sees_disconnect());
  EXPECT_LT(stalled.read_until_closed().size(), TestServer::kFloodBytes);
  EXPECT_TRUE(waiting.is_open());
}

TEST(HttpServer, KeepsASilentStreamAliveWithComments) {
  TestServer server({.silence = 1s});
  const Client client = server.connect("GET /silent HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.read_through("\r\n\r\n"), StartsWith("HTTP/1.1 200"));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(client.read_through("\n\n\r\n"), "e\r\n: keep-alive\n\n\r\n");
}

TEST(HttpServer, AClientThatDoesNotReadHoldsNobodyUp) {
  TestServer server({});
  const Client late = server.connect("GET /flood HTTP/1.0\r\n\r\n");
  ASSERT_TRUE(server.sees_request());
  EXPECT_THAT(server.connect(kQuickRequest).read_until_closed(), StartsWith("HTTP/1.1 200"));
  const std::string reply = late.read_until_closed();
  EXPECT_EQ(reply.size() - (reply.find("\r\n\r\n") + 4), TestServer::kFloodBytes);
}

TEST(HttpServer, DropsAClientThatFallsTooFarBehind) {
  TestServer server({.unread_bytes = 1 << 20});
  const Client late = server.connect("GET /flood HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(server.sees_disconnect());
}

TEST(HttpServer, OverTheLimitABusyConnectionStaysAndAnIdleOneMakesRoom) {
  TestServer server({.connections = 2});
  const Client first = server.connect("GET /wait HTTP/1.1\r\n\r\n");
  ASSERT_TRUE(server.sees_request());
  {
    const Client second = server.connect("GET /wait HTTP/1.1\r\n\r\n");
    ASSERT_TRUE(server.sees_request());
    EXPECT_THAT(server.connect(kQuickRequest).read_until_closed(), StartsWith("HTTP/1.1 503"));
  }
  ASSERT_TRUE(server.sees_disconnect());
  const Client idle = server.connect("POST /quick HTTP/1.1\r\nContent-Length: 10\r\n\r\n{");
  while (!server.connect(kQuickRequest).read_until_closed().starts_with("HTTP/1.1 200"))
    std::this_thread::sleep_for(100ms);
  EXPECT_EQ(idle.read_until_closed(), "");
  EXPECT_TRUE(first.is_open());
}

TEST(HttpServer, DropsAClientWhoseReplyIsAborted) {
  TestServer server({});
  EXPECT_EQ(server.connect("GET /abort HTTP/1.1\r\n\r\n").read_until_closed(), "");
}

TEST(HttpServer, RefusesABodyWhileAnUnreadReplyHoldsTheBudget) {
  TestServer server({.request_memory_bytes = 3 * TestServer::kFloodBytes / 2});
  const std::string large =
      "POST /quick HTTP/1.0\r\nContent-Length: 4000000\r\n\r\n" + std::string(4'000'000, ' ');
  {
    const Client unread = server.connect("GET /flood HTTP/1.1\r\n\r\n");
    ASSERT_TRUE(server.sees_request());
    EXPECT_THAT(server.connect(large).read_until_closed(), StartsWith("HTTP/1.1 503"));
    EXPECT_THAT(server.connect(kQuickRequest).read_until_closed(), StartsWith("HTTP/1.1 200"));
  }
  ASSERT_TRUE(server.sees_disconnect());
  EXPECT_THAT(server.connect(large).read_until_closed(), StartsWith("HTTP/1.1 200"));
}

}  // namespace
}  // namespace moesaic
