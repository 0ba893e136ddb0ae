#include <gtest/gtest.h>

#include <barrier>
#include <cstring>
#include <deque>
#include <future>
#include <random>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/nccl/nccl_communicator.h"
#include "backend/cuda/runtime.h"
#include "core/error.h"
#include "program/device_access.h"

namespace moesaic::cuda {
namespace {

constexpr int kRows = 400;  // enough for more runs than one launch moves
constexpr int kStride = 64;
constexpr std::size_t kBytes = std::size_t{kRows} * kStride;

// This connects two nodes in one process.
class Wire final : public comm::Network {
 public:
  Wire(std::barrier<>& meeting, std::array<const std::byte*, 2>& sent, int node)
      : meeting_(meeting), sent_(sent), node_(node) {}

  void all_to_all(const std::byte* sent, std::span<const std::size_t> /*sent_bytes*/, std::byte* received,
                  std::span<const std::size_t> received_bytes) override {
    sent_[node_] = sent;
    meeting_.arrive_and_wait();
    std::memcpy(received, sent_[1 - node_], received_bytes[1 - node_]);
    meeting_.arrive_and_wait();
  }

 private:
  std::barrier<>& meeting_;
  std::array<const std::byte*, 2>& sent_;
  int node_;
};

// Each source fills its own half of the target's rows, from aligned or unaligned ranges of bytes.
class RandomTransfer final : public comm::Transfer {
 public:
  explicit RandomTransfer(int seed) : seed_(seed) {}

  comm::Communicator::Group group() const override { return comm::Communicator::Group::All; }
  void describe(int source, int target, comm::SendList& send_list) const override {
    std::mt19937 random(4 * seed_ + 2 * source + target);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    const int unit = std::array{1, 4, 16, kStride}[below(4)];
    const int units = kStride / unit;
    const int count = 1 + below(units);
    send_list.from_bytes = IndexRange{below(units - count + 1), count}.times(unit);
    send_list.to_byte = below(units - count + 1) * unit;
    const int step = 1 + below(2);
    const int rows = std::array{0, 1, 7, kRows / 2}[below(4)];
    for (int row = 0; row < rows; ++row) send_list.add({row * step, source * kRows / 2 + row, 1});
  }

 private:
  int seed_;
};

std::vector<std::byte> rows_of(int rank) {
  std::mt19937 random(rank);
  std::vector<std::byte> rows(kBytes);
  for (std::byte& byte : rows) byte = static_cast<std::byte>(random());
  return rows;
}

std::vector<std::byte> result_of(const comm::Transfer& transfer, int target) {
  std::vector<std::byte> result(kBytes);
  for (const int source : {0, 1}) {
    const std::vector<std::byte> rows = rows_of(source);
    comm::SendList send_list;
    transfer.describe(source, target, send_list);
    for (const auto& [from_row, to_row, count] : send_list.runs) {
      for (int row = 0; row < count; ++row) {
        std::memcpy(&result[(to_row + row) * kStride + send_list.to_byte],
                    &rows[(from_row + row) * kStride + send_list.from_bytes.first],
                    send_list.from_bytes.count);
      }
    }
  }
  return result;
}

// This makes every NCCL call that one GPU can try.
TEST(OneGpu, SendsToItself) {
  const nccl::Library library = nccl::load();
  if (device_count() < 1) GTEST_SKIP() << "it needs a GPU";
  if (!library.obstacle.empty()) GTEST_SKIP() << library.obstacle;
  use_device(0);
  NcclCommunicator communicator(library, NcclCommunicator::make_id(library), 1, 0, [] {});
  const DeviceBlock from = allocate_on_device(kBytes);
  const DeviceBlock to = allocate_on_device(kBytes);
  check(cudaMemcpy(from.get(), rows_of(0).data(), kBytes, cudaMemcpyHostToDevice), "testing");
  const NcclCommunicator::Message sent[] = {{0, from.get(), kBytes}};
  const NcclCommunicator::Message received[] = {{0, to.get(), kBytes}};
  const Stream stream = make_stream();
  communicator.enqueue(sent, received, stream.get());
  communicator.synchronize(stream.get());
  std::vector<std::byte> result(kBytes);
  check(cudaMemcpy(result.data(), to.get(), kBytes, cudaMemcpyDeviceToHost), "testing");
  EXPECT_TRUE(result == rows_of(0));
}

// There are two nodes of one rank each.
class TwoGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (device_count() < 2) GTEST_SKIP() << "it needs two GPUs";
    for (const int node : {0, 1}) {
      communicators.emplace_back(ParallelLayout({{0, 1}, {1, 1}}, false), node,
                                 &wires_.emplace_back(meeting_, sent_, node), false);
      links[node] = make_link(node);
    }
    if (!links[0]->obstacle().empty()) GTEST_SKIP() << links[0]->obstacle();
  }

  static void on_both(const std::function<void(int rank)>& job) {
    std::future<void> other = std::async(std::launch::async, job, 1);
    job(0);
    other.get();
  }

  void create() {
    on_both([&](int rank) {
      links[rank] = comm::connect_link(communicators[rank], rank, std::move(links[rank]), {kBytes});
      if (!links[rank]) return;
      executables_[rank] = make_backend(1, LaunchMode::Replay, rank)->compile({}, {}, {}).load();
      links[rank]->attach(*executables_[rank]->device());
    });
  }

  void exchange(int rank, const comm::Transfer& transfer, BufferView from, BufferView to) {
    links[rank]->enqueue(transfer, from, to);
    executables_[rank]->device()->synchronize();
  }

  std::deque<comm::Communicator> communicators;
  std::array<std::unique_ptr<comm::DeviceLink>, 2> links;

 private:
  std::array<std::unique_ptr<Executable>, 2> executables_;
  std::barrier<> meeting_{2};
  std::array<const std::byte*, 2> sent_{};
  std::deque<Wire> wires_;
};

TEST_F(TwoGpus, MoveJustTheBytesOfEachSendList) {
  create();
  ASSERT_TRUE(links[0] && links[1]);
  on_both([&](int rank) {
    use_device(rank);
    const DeviceBlock from = allocate_on_device(kBytes);
    const DeviceBlock to = allocate_on_device(kBytes);
    check(cudaMemcpy(from.get(), rows_of(rank).data(), kBytes, cudaMemcpyHostToDevice), "testing");
    for (int seed = 0; seed < 40; ++seed) {
      check(cudaMemset(to.get(), 0, kBytes), "testing");
      check(cudaStreamSynchronize(nullptr), "testing");
      exchange(rank, RandomTransfer(seed), {from.get(), kStride}, {to.get(), kStride});
      std::vector<std::byte> result(kBytes);
      check(cudaMemcpy(result.data(), to.get(), kBytes, cudaMemcpyDeviceToHost), "testing");
      EXPECT_TRUE(result == result_of(RandomTransfer(seed), rank)) << "seed " << seed << ", rank " << rank;
    }
  });
}

TEST_F(TwoGpus, AreNotLinkedIfOneNodeLacksTheLibrary) {
  setenv("VLLM_NCCL_SO_PATH", "none", 1);
  links[1] = make_link(1);
  unsetenv("VLLM_NCCL_SO_PATH");
  create();
  EXPECT_FALSE(links[0] || links[1]);
}

TEST_F(TwoGpus, AreNotLinkedIfBothNodesTakeTheSame) {
  links[1] = make_link(0);
  create();
  EXPECT_FALSE(links[0] || links[1]);
}

TEST_F(TwoGpus, StopWaitingForEachOtherWhenTheCommunicatorAborts) {
  struct OneRowEach final : comm::Transfer {
    comm::Communicator::Group group() const override { return comm::Communicator::Group::All; }
    void describe(int source, int /*target*/, comm::SendList& send_list) const override {
      send_list = {{0, kStride}, 0, {{2, source, 1}}};
    }
  };
  create();
  ASSERT_TRUE(links[0]);
  std::future<void> waiting = std::async(std::launch::async, [&] {
    use_device(0);
    const DeviceBlock rows = allocate_on_device(kBytes);
    exchange(0, OneRowEach(), {rows.get(), kStride}, {rows.get(), kStride});
  });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  communicators[0].abort("rank 1 is gone");
  try {
    waiting.get();
    ADD_FAILURE() << "the transfer ended without rank 1";
  } catch (const Error& fault) {
    EXPECT_STREQ(fault.what(), "rank 1 is gone");
  }
}

}  // namespace
}  // namespace moesaic::cuda
