#include "comm/gloo/gloo_mesh.h"

#include <sys/socket.h>

#include <future>
#include <map>
#include <mutex>

#include "comm/net/tls_stream.h"
#include "support/cluster_helpers.h"

namespace moesaic::comm {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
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

  int port() const { return local_port(listener_); }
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
    Descriptor ends[2];
    eventually([&] { return bool(ends[0] = Descriptor(accept(listener_.get(), nullptr, nullptr))); });
    ends[1] = dial(kLoopback, port, 5s);
    while (!stop.stop_requested()) {
      pollfd requests[] = {{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}};
      await_events(requests, 10ms);
      for (const int from : {0, 1}) {
        if (requests[from].revents == 0) continue;
        std::string bytes(4096, '\0');
        const ssize_t count = recv(ends[from].get(), bytes.data(), bytes.size(), 0);
        if (count <= 0) return;
        bytes.resize(count);
        if (from == 0) tap(bytes);
        send(ends[1 - from].get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      }
    }
  }

  void tap(std::string& bytes) {
    const std::lock_guard lock(mutex_);
    record_ += bytes;
    if (edit_) std::exchange(edit_, nullptr)(bytes);
  }

  const Descriptor listener_ = listen_on(kLoopback, 0);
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
    // This does the job of the cluster's thread.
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
  // This is the header of a part that nobody has asked for.
  relay->edit_next_bytes([](std::string& bytes) { bytes.at(8) = 1, bytes.at(16) = 7; });
  EXPECT_TRUE(contains(send_marker(), "Gloo got malformed bytes"));
}

TEST_F(TwoNodes, StrangersWhoCallFirstTakeNobodysPlace) {
  for (const bool encrypt : {true, false}) {
    std::vector<Descriptor> strangers;
    std::optional<TlsStream> guesser;
    connect(encrypt, [&](const std::string& key, std::string& value) {
      EXPECT_FALSE(key.starts_with("mesh/2")) << "the nodes had to connect again";
      if (!key.ends_with("port/0")) return;
      const auto call = [&] { return dial(kLoopback, std::stoi(value), 5s); };
      for (std::size_t number = 0; number < 100; ++number) {
        const std::string junk(number % 2 * 100, static_cast<char>(number));
        send(strangers.emplace_back(call()).get(), junk.data(), junk.size(), MSG_NOSIGNAL);
      }
      char byte = 0;
      guesser.emplace(call(), TlsStream::Role::Client, random_key()).read({&byte, 1});
    });
    EXPECT_EQ(send_marker(), kMarker);
  }
}

TEST_F(TwoNodes, ConnectAgainAfterAFailureAndSeeALinkClose) {
  connect(true, [](const std::string& key, std::string& value) {
    if (key == "mesh/1/port/0") value = std::to_string(local_port(listen_on(kLoopback, 0)));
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

TEST(TlsStream, GoesOnAfterItsKeyIsUpdated) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
  const std::string key = random_key();
  TlsStream writer(Descriptor{ends[0]}, TlsStream::Role::Client, key);
  TlsStream reader(Descriptor{ends[1]}, TlsStream::Role::Server, key);
  char byte = 0;
  ASSERT_TRUE(eventually([&] {
    for (TlsStream* stream : {&writer, &reader}) stream->receive(), stream->read({&byte, 1});
    return writer.established() && reader.established();
  }));
  constexpr std::size_t kRecords = 1000;
  constexpr std::size_t kRecordBytes = 1 + 22;
  bool updated = false;
  for (int round = 0; round < 70; ++round) {
    for (std::size_t record = 0; record < kRecords; ++record) ASSERT_EQ(writer.write("x"), 1U);
    updated |= writer.unsent_bytes() > kRecords * kRecordBytes;
    ASSERT_TRUE(writer.flush());
    std::size_t count = 0;
    while (reader.receive()) {
      while (reader.read({&byte, 1}) == 1) count += byte == 'x' ? 1 : 0;
    }
    ASSERT_EQ(count, kRecords) << reader.fault();
  }
  EXPECT_TRUE(updated);
}

}  // namespace
}  // namespace moesaic::comm
