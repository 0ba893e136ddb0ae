#include "comm/net/link.h"

#include <gtest/gtest.h>

#include <random>

#include "comm/net/acceptor.h"
#include "comm/net/frame.h"
#include "support/cluster_helpers.h"

namespace moesaic::comm {
namespace {

constexpr std::size_t kAnySize = 1 << 30;

Clock::time_point patiently() { return Clock::now() + 20s; }

TEST(Link, FramesOfAnySizeArriveInOrderBeforeTheClose) {
  IoContext io;
  auto [client, server] = linked_pair(io);
  std::mt19937 random(1);
  std::vector<std::string> bodies{""};
  for (int count = 0; count < 100; ++count) {
    bodies.emplace_back(random() % (count % 10 == 0 ? 300'000 : 9000), static_cast<char>(count));
  }
  for (const std::string& body : bodies) client.send(body);
  bool closed = false;
  client.shut_down([&] { closed = true; });
  client.send("too late");

  for (const std::string& body : bodies) ASSERT_TRUE(server.await_frame(kAnySize, patiently()) == body);
  EXPECT_FALSE(server.await_frame(kAnySize, patiently()));
  EXPECT_EQ(server.failure().value().kind, Link::Failure::Kind::Closed);
  EXPECT_FALSE(closed);
  server.shut_down();
  EXPECT_TRUE(run_until(io, patiently(), [&] { return closed; }));
}

TEST(Link, RefusesAFrameOverTheReceiversLimit) {
  IoContext io;
  auto [client, server] = linked_pair(io);
  client.send("12345");
  EXPECT_FALSE(server.await_frame(4, patiently()));
  EXPECT_EQ(server.failure().value().reason, "a frame has 5 bytes; the limit is 4");
}

TEST(Link, BytesBehindTheGreetingDoNotPassForAuthenticOnes) {
  IoContext io;
  ListeningSocket listener = listen_on(io, kLoopback, 0);
  Link client(dial(io, kLoopback, listener.local_endpoint().port(), 20s));
  Socket accepted = listener.accept(io);
  accepted.write_some(boost::asio::buffer(frame_header(2) + "hi" + frame_header(6) + "forged"));
  ASSERT_EQ(client.await_frame(kAnySize, patiently()), "hi");

  Link server(std::move(accepted));
  const std::string key = random_key();
  client.start_tls(TlsSession::Role::Client, key);
  server.start_tls(TlsSession::Role::Server, key);
  server.send("authentic");
  EXPECT_EQ(client.await_frame(kAnySize, patiently()), "authentic");
}

TEST(Acceptor, DropsTheOldestOfTooManyCallersAndStillTakesOneWithTheKey) {
  IoContext io;
  const std::string key = random_key();
  std::string heard;
  Acceptor port(
      listen_on(io, kLoopback, 0),
      {.key = key, .greeting = "hi", .on_arrival = [&](Link, std::string_view hello) { heard = hello; }});
  std::vector<Link> callers;
  for (int count = 0; count < 65; ++count) {
    ASSERT_EQ(callers.emplace_back(dial(io, kLoopback, port.port(), 20s)).await_frame(2, patiently()), "hi");
  }
  EXPECT_FALSE(callers[0].await_frame(2, Clock::now() + 5s));
  EXPECT_TRUE(callers[0].failure());

  callers[1].start_tls(TlsSession::Role::Client, key);
  callers[1].send("hello");
  EXPECT_TRUE(run_until(io, patiently(), [&] { return heard == "hello"; }));
}

}  // namespace
}  // namespace moesaic::comm
