#include "cluster/control/cluster.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "cluster/control/handshake.h"
#include "cluster/control/protocol.h"
#include "comm/net/frame.h"
#include "core/error.h"
#include "core/progress.h"
#include "support/cluster_helpers.h"

namespace moesaic::control {
namespace {

using namespace comm;

std::string framed(const std::string& body) { return frame_header(body.size()) + body; }

// A member that joins on a thread of its own, and records what its listener hears.
class Process {
 public:
  explicit Process(const JoinOptions& options)
      : joining_([this, options] { error_ = error_of([&] { cluster_.emplace(options, listener()); }); }) {}

  const std::string& error() {
    if (joining_.joinable()) joining_.join();
    return error_;
  }
  Cluster* operator->() {
    error();
    if (!cluster_) throw Error(error_);
    return &*cluster_;
  }
  void leave() {
    error();
    cluster_.reset();
  }

  std::vector<std::string> heard() {
    const std::lock_guard lock(mutex_);
    return heard_;
  }
  // Until it is released, the control thread stops at the next thing that it hears.
  std::unique_lock<std::mutex> stall() { return std::unique_lock(mutex_); }
  std::string first_heard() {
    return eventually([&] { return !heard().empty(); }) ? heard()[0] : "nothing";
  }

 private:
  Cluster::Listener listener() {
    return {[this](int member, const std::string& text) { hear(fmt::format("{}: {}", member, text)); },
            [this](const std::string& reason) { hear("lost: " + reason); }, [this] { hear("stopped"); }};
  }
  void hear(const std::string& event) {
    const std::lock_guard lock(mutex_);
    heard_.push_back(event);
  }

  std::mutex mutex_;
  std::vector<std::string> heard_;
  std::optional<Cluster> cluster_;
  std::string error_;
  std::jthread joining_;
};

class ClusterTest : public testing::Test {
 protected:
  JoinOptions node(int first, int replicas = 1) const {
    JoinOptions options = common;
    options.self = {.first_replica = first, .replicas = replicas};
    return options;
  }
  JoinOptions head(int replicas = 1) const {
    JoinOptions options = node(0, replicas);
    options.head = true;
    return options;
  }
  // Each member has one replica, though the head may have none.
  std::deque<Process> deploy(int replicas, int on_head = 1) {
    common.all_replicas = replicas;
    std::deque<Process> all;
    all.emplace_back(head(on_head));
    for (int replica = on_head; replica < replicas; ++replica) all.emplace_back(node(replica));
    for (Process& process : all) EXPECT_EQ(process.error(), "no error");
    return all;
  }
  Socket call() {
    Socket socket(io);
    EXPECT_TRUE(eventually(
        [&] { return error_of([&] { socket = dial(io, common.address, common.port, 5s); }) == "no error"; }));
    return socket;
  }

  IoContext io;
  JoinOptions common{.address = "127.0.0.1",
                     .port = free_port(),
                     .all_replicas = 2,
                     .facts = {{"--max-model-len", "4096"}},
                     .secret = "sesame",
                     .ready_timeout = 30s};
};

void expect_exchanges(std::deque<Process>& all, unsigned rounds, std::size_t first = 0) {
  in_parallel(all.size() - first, [&](std::size_t self) {
    for (unsigned round = 0; round < rounds; ++round) {
      expect_exchange(*all[first + self]->network(), self, all.size() - first, round);
    }
  });
}

TEST_F(ClusterTest, MembersAreInOrderOfReplicaWhoeverStartsFirst) {
  common.all_replicas = 6;
  JoinOptions options = node(3, 3);
  options.self.ranks_per_replica = 4;
  options.self.serves_http = true;
  Process last(options);
  sleep_for(50ms);
  Process first(head());
  sleep_for(300ms);
  Process middle(node(1, 2));

  for (int self = 0; Process * process : {&first, &middle, &last}) {
    EXPECT_EQ((*process)->self(), self++);
    std::string text;
    for (const Member& member : (*process)->members()) {
      text += fmt::format("{}+{}x{} {} {}; ", member.first_replica, member.replicas, member.ranks_per_replica,
                          member.serves_http, member.address);
    }
    EXPECT_EQ(text, "0+1x1 false 127.0.0.1; 1+2x1 false 127.0.0.1; 3+3x4 true 127.0.0.1; ");
  }
}

TEST_F(ClusterTest, NodesExchangePartsOfAnySize) {
  std::deque<Process> all = deploy(4);
  expect_exchanges(all, 30);
}

TEST_F(ClusterTest, CountsWhatASlowMemberHasYetToTake) {
  constexpr std::size_t kBytes = std::size_t{48} << 20;
  std::deque<Process> all = deploy(2);
  all[1].error();
  {
    const std::unique_lock stalled = all[1].stall();
    all[0]->send(1, "stop here");
    sleep_for(100ms);
    all[0]->send(1, std::string(kBytes, 'x'));
    sleep_for(100ms);
    EXPECT_GT(all[0]->backlog_bytes(), kBytes / 2);
  }
  EXPECT_TRUE(eventually([&] { return all[0]->backlog_bytes() == 0; }));
}

// The test takes over 4 GiB of memory, so only `make test-nodes` runs it.
TEST_F(ClusterTest, DISABLED_APartMayBeOver2GiB) {
  constexpr std::size_t kWords = (std::size_t{1} << 28) + 1000;
  std::deque<Process> all = deploy(2);
  std::vector<std::uint64_t> sent(kWords), received(kWords);
  std::iota(sent.begin(), sent.end(), 1);
  const std::size_t none[] = {0, 0}, to_node[] = {0, kWords * 8}, from_head[] = {kWords * 8, 0};
  std::jthread head([&] {
    all[0]->network()->all_to_all(reinterpret_cast<const std::byte*>(sent.data()), to_node, nullptr, none);
  });
  all[1]->network()->all_to_all(nullptr, none, reinterpret_cast<std::byte*>(received.data()), from_head);
  EXPECT_TRUE(received == sent);
}

TEST_F(ClusterTest, AHeadWithoutReplicasStaysOutOfTheNetwork) {
  std::deque<Process> all = deploy(2, 0);
  EXPECT_EQ(all[0]->network(), nullptr);
  expect_exchanges(all, 3, 1);
}

TEST_F(ClusterTest, OneMemberWithReplicasNeedsNoNetwork) {
  for (Process& process : deploy(1, 0)) EXPECT_EQ(process->network(), nullptr);
}

TEST_F(ClusterTest, TheHeadMayBeGivenByName) {
  common.address = "localhost";
  std::deque<Process> all = deploy(2);
  expect_exchanges(all, 3);
}

TEST_F(ClusterTest, TheHeadMayBeGivenByIpv6) {
  if (error_of([&] { listen_on(io, "::1", 0); }) != "no error") GTEST_SKIP() << "this machine has no IPv6";
  common.address = "[::1]";
  std::deque<Process> all = deploy(2);
  EXPECT_EQ(all[1]->members()[1].address, "::1");
  expect_exchanges(all, 3);
}

TEST_F(ClusterTest, TheNamedInterfaceMustExist) {
  setenv("GLOO_SOCKET_IFNAME", "nosuch0", 1);
  EXPECT_TRUE(contains(Process(node(1)).error(), "GLOO_SOCKET_IFNAME: no interface called 'nosuch0'"));
  setenv("GLOO_SOCKET_IFNAME", "lo,nosuch0", 1);
  deploy(2);
  unsetenv("GLOO_SOCKET_IFNAME");
}

TEST_F(ClusterTest, MessagesArriveOnceAndInOrderBetweenAnyTwo) {
  std::deque<Process> all = deploy(3);
  const std::vector<std::string> texts = {"", std::string(3 << 20, 'x'), std::string("a\0b", 3), "last"};
  for (const std::string& text : texts) {
    for (Process& process : all) {
      for (int receiver = 0; receiver < 3; ++receiver) process->send(receiver, text);
    }
  }
  for (Process& process : all) {
    ASSERT_TRUE(eventually([&] { return process.heard().size() == 3 * texts.size(); }));
    std::map<char, std::vector<std::string>> by_sender;
    for (const std::string& event : process.heard()) by_sender[event[0]].push_back(event.substr(3));
    for (const char sender : {'0', '1', '2'}) EXPECT_TRUE(by_sender[sender] == texts);
  }
}

decltype(JoinOptions::checksums) holding(const std::string& checksum) {
  return [checksum](const std::function<void()>&) { return NamedValues{{"tensor x", checksum}}; };
}

TEST_F(ClusterTest, AWrongNodeIsRefusedByNameAndTheHeadWaitsOn) {
  common.checksums = holding("good");
  Process waiting(head());
  const auto refusal = [&](const std::function<void(JoinOptions&)>& change) {
    JoinOptions options = node(1);
    change(options);
    return std::string(Process(options).error());
  };
  EXPECT_TRUE(contains(
      refusal([](JoinOptions& wrong) { wrong.facts = {{"--max-model-len", "512"}, {"--seed", "1"}}; }),
      "--max-model-len is 4096 on the head and 512 on the node; "
      "--seed is not given on the head and 1 on the node"));
  EXPECT_TRUE(contains(refusal([](JoinOptions& wrong) { wrong.all_replicas = 3; }),
                       "--data-parallel-size is 2 on the head and 3 on the node"));
  EXPECT_TRUE(contains(refusal([](JoinOptions& wrong) { wrong.self.first_replica = 0; }),
                       "the head at 127.0.0.1 (data-parallel rank 0) has joined"));
  EXPECT_TRUE(contains(refusal([](JoinOptions& wrong) { wrong.encrypt = false; }),
                       "--data-parallel-encryption is on on the head and off on the node"));
  EXPECT_TRUE(
      contains(refusal([](JoinOptions& wrong) { wrong.checksums = holding("bad"); }),
               "tensor x differs between the head at 127.0.0.1 (data-parallel rank 0) and the node at "
               "127.0.0.1 (data-parallel rank 1)"));
  // Without the secret it learns nothing of the head's settings.
  EXPECT_EQ(
      refusal([](JoinOptions& wrong) {
        wrong.secret = "barley";
        wrong.facts.clear();
      }),
      fmt::format(
          "cannot join the head at 127.0.0.1:{}: the shared secret differs between the head and the node; "
          "give this node the secret that the head has in MOESAIC_DATA_PARALLEL_SECRET or "
          "--data-parallel-secret-file",
          common.port));

  Process right(node(1));
  EXPECT_EQ(right.error(), "no error");
  EXPECT_TRUE(contains(Process(node(1)).error(), "the node at 127.0.0.1 (data-parallel rank 1) has joined"));
  EXPECT_TRUE(waiting.heard().empty());
}

TEST_F(ClusterTest, TheSecretIsRequiredWithoutEncryptionToo) {
  common.encrypt = false;
  std::deque<Process> all;
  all.emplace_back(head());
  JoinOptions stranger = node(1);
  stranger.secret = "barley";
  EXPECT_TRUE(contains(Process(stranger).error(), "the shared secret differs"));
  ASSERT_EQ(all.emplace_back(node(1)).error(), "no error");
  expect_exchanges(all, 12);
}

TEST_F(ClusterTest, ANodeRefusesAHeadThatEchoesItsHandshake) {
  ListeningSocket listener = listen_on(io, common.address, common.port);
  listener.non_blocking(true);
  Process process(node(1));
  Socket socket(io);
  boost::system::error_code fault;
  ASSERT_TRUE(eventually([&] { return !listener.accept(socket, fault); }));
  socket.write_some(boost::asio::buffer(framed(encode(Greeting{.salt = random_key()}))));
  std::string bytes(4096, '\0');
  bytes.resize(socket.read_some(boost::asio::buffer(bytes)));
  EXPECT_FALSE(contains(bytes, "sesame"));
  EXPECT_FALSE(contains(bytes, "--max-model-len"));
  socket.write_some(boost::asio::buffer(bytes));
  EXPECT_TRUE(contains(process.error(), "the TLS handshake failed"));
}

TEST_F(ClusterTest, ANodeNamesAnotherServerAndAnotherVersion) {
  ListeningSocket listener = listen_on(io, common.address, common.port);
  listener.non_blocking(true);
  const auto error_after = [&](const std::string& bytes) {
    Process process(node(1));
    Socket socket(io);
    boost::system::error_code fault;
    EXPECT_TRUE(eventually([&] { return !listener.accept(socket, fault); }));
    socket.write_some(boost::asio::buffer(bytes));
    return std::string(process.error());
  };
  EXPECT_TRUE(contains(error_after("220 ready\r\n"), "what answers there is not a moesaic head"));
  EXPECT_TRUE(contains(error_after(framed(encode(Greeting{"moesaic cluster 2"}))), "another version"));
}

TEST_F(ClusterTest, ANodeThatBreaksTheProtocolIsLost) {
  Process process(head());
  Link rogue = call_head(io, node(1));
  rogue.send(encode(Stop{}));
  EXPECT_TRUE(
      contains(process.error(), "(data-parallel rank 1) broke the protocol: a stop came out of turn"));
}

TEST_F(ClusterTest, HashingMayTakeLongerThanBothTimeouts) {
  common.ready_timeout = common.silence_timeout = 1s;
  common.checksums = [](const std::function<void()>& watch) {
    for (const auto end = Clock::now() + 2s; Clock::now() < end; sleep_for(20ms)) {
      watch();
      note_progress();
    }
    return NamedValues{};
  };
  deploy(2);
}

TEST_F(ClusterTest, HashingStopsWhenAMemberIsLost) {
  JoinOptions options = head();
  options.checksums = [](const std::function<void()>& watch) {
    eventually([&] { return error_of(watch) != "no error"; });
    watch();
    ADD_FAILURE() << "the watch has not thrown";
    return NamedValues{};
  };
  Process hashing(options);
  call_head(io, node(1));
  EXPECT_TRUE(contains(hashing.error(), "is gone"));
}

TEST_F(ClusterTest, StrayCallersHarmNothingBeforeOrAfterJoining) {
  std::vector<Socket> strays;
  const auto disturb = [&] {
    for (int idle = 0; idle < 100; ++idle) strays.push_back(call());
    for (const std::string& bytes :
         {std::string("GET / HTTP/1.1\r\n\r\n"), std::string("\x16\x03\x01\xFF\xFF"),
          std::string("\x16\x03\x01\x01\x04\x01\xFF\xFF\xFF"), framed(encode(Stop{})),
          framed(encode(Lost{"no reason"})), framed(encode(Hello{})), framed(encode(Hello{})).substr(0, 7)}) {
      EXPECT_EQ(strays.emplace_back(call()).write_some(boost::asio::buffer(bytes)), bytes.size());
    }
    call();
  };
  std::deque<Process> all;
  all.emplace_back(head());
  disturb();
  ASSERT_EQ(all.emplace_back(node(1)).error(), "no error");
  disturb();
  expect_exchanges(all, 3);
  all[1]->send(0, "hello");
  EXPECT_EQ(all[0].first_heard(), "1: hello");
}

TEST_F(ClusterTest, WaitingForAnAbsentMemberEnds) {
  common.all_replicas = 4;
  common.ready_timeout = 1s;
  JoinOptions elsewhere = node(1);
  elsewhere.port = free_port();
  Process lonely(elsewhere), waiting(head());
  common.ready_timeout = 30s;
  Process present(node(2));
  EXPECT_TRUE(contains(lonely.error(), "was not reached within 1 s: Connection refused"));
  EXPECT_EQ(waiting.error(), "no node came for data-parallel ranks 1, 3 within 1 s");
  EXPECT_EQ(present.error(), waiting.error());
}

TEST_F(ClusterTest, LoadingMayTakeLongerThanTheReadyTimeoutUntilProgressStops) {
  common.ready_timeout = 2s;
  std::deque<Process> all = deploy(2);
  std::jthread waiting([&] {
    EXPECT_EQ(error_of([&] { all[0]->ready(); }),
              "loading has made no progress for 2 s on the node at 127.0.0.1 (data-parallel rank 1)");
  });
  for (const auto end = Clock::now() + 3s; Clock::now() < end; sleep_for(50ms)) note_progress();
  EXPECT_TRUE(all[1].heard().empty());
  EXPECT_TRUE(contains(all[1].first_heard(), "lost: loading has made no progress"));
}

TEST_F(ClusterTest, ASlowStepIsNoDeath) {
  common.silence_timeout = 1s;
  common.ready_timeout = 2s;
  std::deque<Process> all = deploy(2);
  in_parallel(2, [&](std::size_t self) {
    all[self]->ready();
    if (self == 1) sleep_for(4s);
    expect_exchange(*all[self]->network(), self, 2, 1);
  });
  for (Process& process : all) EXPECT_TRUE(process.heard().empty());
}

TEST_F(ClusterTest, ANodeThatFallsSilentWhileGlooConnectsIsLost) {
  common.all_replicas = 3;
  common.silence_timeout = 1s;
  Process first(head()), second(node(1));
  sleep_for(300ms);
  Link silent = call_head(io, node(2));
  silent.send(encode(Checksums{}));
  for (Process* process : {&first, &second}) {
    EXPECT_EQ(process->first_heard(),
              "lost: the node at 127.0.0.1 (data-parallel rank 2) has been silent for 1 s");
    EXPECT_TRUE(contains(process->error(), "has been silent"));
  }
}

TEST_F(ClusterTest, ANodeThatDiesWhileGlooConnectsIsLost) {
  Process process(head());
  call_head(io, node(1)).send(encode(Checksums{}));
  EXPECT_EQ(process.error(), "the node at 127.0.0.1 (data-parallel rank 1) is gone: its connection closed");
}

TEST_F(ClusterTest, AFailureReachesEveryoneAndEndsTheirExchanges) {
  std::deque<Process> all = deploy(4);
  const std::string reason = "the node at 127.0.0.1 (data-parallel rank 3) has failed: out of memory";
  in_parallel(4, [&](std::size_t self) {
    if (self == 3) {
      sleep_for(100ms);
      all[self]->abandon("out of memory");
    }
    for (unsigned round = 1; round <= 2; ++round) {
      EXPECT_EQ(error_of([&] { expect_exchange(*all[self]->network(), self, 4, round); }), reason);
    }
    EXPECT_EQ(error_of([&] { all[self]->ready(); }), reason);
  });
  for (std::size_t self = 0; self < 4; ++self) {
    all[self].leave();
    EXPECT_EQ(all[self].heard(), std::vector<std::string>(self == 3 ? 0 : 1, "lost: " + reason));
  }
}

TEST_F(ClusterTest, TheHeadStopsTheOthersAfterItsLastMessage) {
  std::deque<Process> all = deploy(3);
  all[0]->send(2, "goodbye");
  all[0]->stop();
  for (Process& process : all) process.leave();
  EXPECT_TRUE(all[0].heard().empty());
  EXPECT_EQ(all[1].heard(), std::vector<std::string>{"stopped"});
  EXPECT_EQ(all[2].heard(), (std::vector<std::string>{"0: goodbye", "stopped"}));
  deploy(2);  // The port is free at once.
}

TEST_F(ClusterTest, ANodeThatStopsOrLeavesIsLost) {
  {
    std::deque<Process> all = deploy(2);
    all[1]->stop();
    EXPECT_EQ(all[0].first_heard(), "lost: the node at 127.0.0.1 (data-parallel rank 1) has stopped");
  }
  std::deque<Process> all = deploy(2);
  all[0].leave();
  EXPECT_EQ(all[1].first_heard(), "lost: the head at 127.0.0.1 (data-parallel rank 0) has left");
}

}  // namespace
}  // namespace moesaic::control
