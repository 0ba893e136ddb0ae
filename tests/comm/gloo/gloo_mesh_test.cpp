#include "comm/gloo/gloo_mesh.h"

#include <poll.h>

#include <boost/asio/write.hpp>
#include <future>
#include <map>
#include <mutex>

#include "comm/gloo/pair_stream.h"
#include "comm/gloo/rendezvous.h"
#include "support/cluster_helpers.h"

namespace moesaic::comm {
namespace {

const std::string kMarker = "activations of a private prompt. ";

// A store that lets a test see and change each entry as it is published.
class EditedStore : public Rendezvous {
 public:
  using Edit = std::function<void(const std::string& key, std::string& value)>;

  explicit EditedStore(Edit edit) : edit_(std::move(edit)) {}

  void publish(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    edit_(key, entries_[key] = value);
  }
  std::string await(const std::string& key) override {
    eventually([&] { return has_entry(key); });
    const std::lock_guard lock(mutex_);
    return entries_.at(key);
  }
  bool has_entry(const std::string& key) const override {
    const std::lock_guard lock(mutex_);
    return entries_.contains(key);
  }
  void throw_if_ended() override {}
  std::string diagnose(const std::string& symptom) override { return symptom; }

 private:
  const Edit edit_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> entries_;
};

// Passes one connection on to a port, and records and edits what the caller sends.
class Relay {
 public:
  using Edit = std::function<void(std::string& bytes)>;

  explicit Relay(int port) : thread_([this, port](const std::stop_token& stop) { run(port, stop); }) {}

  int port() const { return port_; }
  void edit_next_bytes(Edit edit) {
    const std::lock_guard lock(mutex_);
    edit_ = std::move(edit);
  }
  std::string take_record() {
    const std::lock_guard lock(mutex_);
    return std::exchange(record_, {});
  }

 private:
  void run(int port, const std::stop_token& stop) {
    Socket ends[] = {Socket(io_), Socket(io_)};
    boost::system::error_code fault;
    listener_.non_blocking(true);
    eventually([&] { return !listener_.accept(ends[0], fault); });
    ends[1] = dial(io_, kLoopback, port, 5s);
    while (!stop.stop_requested()) {
      pollfd requests[] = {{ends[0].native_handle(), POLLIN, 0}, {ends[1].native_handle(), POLLIN, 0}};
      poll(requests, 2, 10);
      for (const int from : {0, 1}) {
        if (requests[from].revents == 0) continue;
        std::string bytes(4096, '\0');
        bytes.resize(ends[from].read_some(boost::asio::buffer(bytes), fault));
        if (fault) return;
        if (from == 0) tap(bytes);
        boost::asio::write(ends[1 - from], boost::asio::buffer(bytes), fault);
      }
    }
  }

  void tap(std::string& bytes) {
    const std::lock_guard lock(mutex_);
    record_ += bytes;
    if (edit_) std::exchange(edit_, nullptr)(bytes);
  }

  IoContext io_;
  ListeningSocket listener_ = listen_on(io_, kLoopback, 0);
  const int port_ = listener_.local_endpoint().port();
  std::mutex mutex_;
  Edit edit_;
  std::string record_;
  std::jthread thread_;
};

// Node B calls node A.
class TwoNodes : public testing::Test {
 protected:
  void connect(bool encrypt, EditedStore::Edit edit) {
    for (std::optional<GlooMesh>& mesh : meshes) mesh.reset();
    store.emplace(std::move(edit));
    in_parallel(2, [&](std::size_t self) {
      errors[self] = error_of(
          [&] { meshes[self].emplace(GlooMesh::Options{{"A", "B"}, self, kLoopback, 1s, encrypt}, *store); });
    });
  }

  void connect_through_a_relay(bool encrypt) {
    connect(encrypt, [&](const std::string& key, std::string& value) {
      if (key.ends_with("port/0")) value = std::to_string(relay.emplace(std::stoi(value)).port());
    });
  }

  // B sends the marker to A. Returns what A got, or else why its link failed.
  std::string send_marker() {
    const std::size_t none[] = {0, 0}, to_a[] = {kMarker.size(), 0}, from_b[] = {0, kMarker.size()};
    std::string received(kMarker.size(), '?');
    std::byte nothing{};
    auto sender = std::async(std::launch::async, error_of, [&] {
      meshes[1]->all_to_all(reinterpret_cast<const std::byte*>(kMarker.data()), to_a, &nothing, none);
    });
    auto receiver = std::async(std::launch::async, error_of, [&] {
      meshes[0]->all_to_all(&nothing, none, reinterpret_cast<std::byte*>(received.data()), from_b);
    });
    // The test checks the link here, as the control thread would.
    std::optional<std::string> fault;
    EXPECT_TRUE(eventually([&] {
      const bool ended = receiver.wait_for(0s) == std::future_status::ready;
      fault = meshes[0]->broken_link();
      if (!fault) fault = meshes[0]->stalled_link(Clock::now());
      return ended || fault;
    }));
    if (!fault && receiver.wait_for(0s) == std::future_status::ready) return received;
    for (std::optional<GlooMesh>& mesh : meshes) mesh->interrupt();
    return fault.value_or("it hangs");
  }

  std::optional<Relay> relay;
  std::optional<EditedStore> store;
  std::optional<GlooMesh> meshes[2];
  std::string errors[2];
};

TEST_F(TwoNodes, ARelaySeesThePayloadOnlyWithoutEncryption) {
  for (const bool encrypt : {true, false}) {
    connect_through_a_relay(encrypt);
    EXPECT_EQ(send_marker(), kMarker);
    EXPECT_EQ(bool(contains(relay->take_record(), "private prompt")), !encrypt);
  }
}

// The offsets are in a record's type, version, length, body and tag.
TEST_F(TwoNodes, AFlippedByteEndsTheLink) {
  for (const std::size_t offset : {0, 2, 4, 5, 21, 69}) {
    connect_through_a_relay(true);
    relay->edit_next_bytes([offset](std::string& bytes) { bytes.at(offset) ^= 1; });
    EXPECT_TRUE(contains(send_marker(), "the link between A and B has failed: bytes were altered")) << offset;
  }
}

TEST_F(TwoNodes, ARecordThatIsMadeLongerEndsTheLink) {
  connect_through_a_relay(true);
  relay->edit_next_bytes([](std::string& bytes) { bytes.at(3) ^= 0x20; });
  EXPECT_TRUE(contains(send_marker(), "in the middle of a TLS record"));
}

TEST_F(TwoNodes, AReplayedExchangeEndsTheLink) {
  connect_through_a_relay(true);
  relay->take_record();
  ASSERT_EQ(send_marker(), kMarker);
  relay->edit_next_bytes([earlier = relay->take_record()](std::string& bytes) { bytes = earlier; });
  EXPECT_TRUE(contains(send_marker(), "bytes were altered"));
}

TEST_F(TwoNodes, MalformedBytesDoNotAbortAProcessWithoutEncryption) {
  connect_through_a_relay(false);
  // These bytes are the header of a part that nobody has asked for.
  relay->edit_next_bytes([](std::string& bytes) { bytes.at(8) = 1, bytes.at(16) = 7; });
  EXPECT_TRUE(contains(send_marker(), "Gloo got malformed bytes"));
}

TEST_F(TwoNodes, StrangersWhoCallFirstTakeNobodysPlace) {
  for (const bool encrypt : {true, false}) {
    IoContext io;
    std::vector<Socket> strangers;
    std::optional<Link> guesser;
    connect(encrypt, [&](const std::string& key, std::string& value) {
      EXPECT_FALSE(key.starts_with("mesh/2")) << "the nodes had to connect again";
      if (!key.ends_with("port/0")) return;
      const auto call = [&] { return dial(io, kLoopback, std::stoi(value), 5s); };
      for (std::size_t number = 0; number < 100; ++number) {
        const std::string junk(number % 2 * 100, static_cast<char>(number));
        strangers.emplace_back(call()).write_some(boost::asio::buffer(junk));
      }
      guesser.emplace(call()).start_tls(TlsSession::Role::Client, random_key());
    });
    EXPECT_EQ(send_marker(), kMarker);
  }
}

TEST_F(TwoNodes, ConnectAgainAfterAFailureAndSeeALinkClose) {
  connect(true, [](const std::string& key, std::string& value) {
    if (key == "mesh/1/port/0") value = std::to_string(free_port());
  });
  EXPECT_EQ(send_marker(), kMarker);
  meshes[1].reset();
  EXPECT_TRUE(eventually([&] { return meshes[0]->broken_link() == "the link between A and B has closed"; }));
}

TEST_F(TwoNodes, GiveUpAlike) {
  connect(true, [](const std::string& key, std::string& value) {
    if (key.ends_with("key/0")) value = random_key();
  });
  EXPECT_TRUE(contains(errors[0], "B, using 127.0.0.1, reports: something else answered for A"));
  EXPECT_EQ(errors[0], errors[1]);
}

TEST(PairStream, GoesOnAfterItsKeyIsUpdated) {
  IoContext io;
  auto [client, server] = linked_pair(io);
  PairStream writer(std::move(client).release());
  PairStream reader(std::move(server).release());
  char byte = 0;
  constexpr std::size_t kRecords = 1000;
  constexpr std::size_t kRecordBytes = 1 + 22;
  bool updated = false;
  for (int round = 0; round < 70; ++round) {
    for (std::size_t record = 0; record < kRecords; ++record) ASSERT_EQ(writer.write("x"), 1U);
    updated |= writer.unsent_bytes() > kRecords * kRecordBytes;
    std::size_t count = 0;
    ASSERT_TRUE(eventually([&] {
      writer.flush();
      while (reader.receive()) {
        while (reader.read({&byte, 1}) == 1) count += byte == 'x' ? 1 : 0;
      }
      return count >= kRecords || reader.closed();
    }));
    ASSERT_EQ(count, kRecords) << reader.fault();
  }
  EXPECT_TRUE(updated);
}

}  // namespace
}  // namespace moesaic::comm
