#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm/net/link.h"
#include "comm/net/sockets.h"
#include "comm/network.h"
#include "core/error.h"

namespace moesaic::comm {

using namespace std::chrono_literals;
using std::this_thread::sleep_for;

inline constexpr const char* kLoopback = "127.0.0.1";

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.find(part) != text.npos) << "'" << text << "' for '" << part << "'";
}

inline bool eventually(const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + 20s; Clock::now() < deadline; sleep_for(2ms)) {
    if (condition()) return true;
  }
  return false;
}

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline void in_parallel(std::size_t count, const std::function<void(std::size_t)>& action) {
  std::vector<std::jthread> threads;
  for (std::size_t index = 0; index < count; ++index) threads.emplace_back(action, index);
}

inline int free_port() {
  IoContext io;
  return listen_on(io, kLoopback, 0).local_endpoint().port();
}

// Two links that have finished their handshake with each other. The first is the client.
inline std::pair<Link, Link> linked_pair(IoContext& io) {
  ListeningSocket listener = listen_on(io, kLoopback, 0);
  Link client(dial(io, kLoopback, listener.local_endpoint().port(), 20s));
  Link server(listener.accept(io));
  const std::string key = random_key();
  client.start_tls(TlsSession::Role::Client, key);
  server.start_tls(TlsSession::Role::Server, key);
  EXPECT_TRUE(
      run_until(io, Clock::now() + 20s, [&] { return client.established() && server.established(); }));
  return {std::move(client), std::move(server)};
}

// Each byte depends on its round, its sender, its receiver and its place. A third of the parts are empty.
inline std::vector<std::byte> part(unsigned round, std::size_t from, std::size_t to) {
  std::mt19937 random(round * 10'000 + static_cast<unsigned>(from * 100 + to));
  const bool empty = from == to || round == 0 || random() % 3 == 0;
  std::vector<std::byte> bytes(empty ? 0 : random() % (round % 10 == 1 ? 300'000 : 100));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

inline void expect_exchange(Network& network, std::size_t self, std::size_t nodes, unsigned round) {
  std::vector<std::byte> sent, expected;
  std::vector<std::size_t> sent_bytes, received_bytes;
  for (std::size_t other = 0; other < nodes; ++other) {
    const std::vector<std::byte> out = part(round, self, other), in = part(round, other, self);
    sent.insert(sent.end(), out.begin(), out.end());
    expected.insert(expected.end(), in.begin(), in.end());
    sent_bytes.push_back(out.size());
    received_bytes.push_back(in.size());
  }
  std::vector<std::byte> received(expected.size());
  network.all_to_all(sent.data(), sent_bytes, received.data(), received_bytes);
  EXPECT_TRUE(received == expected) << "round " << round << " on node " << self;
}

}  // namespace moesaic::comm
