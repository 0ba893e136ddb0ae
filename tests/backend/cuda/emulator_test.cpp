#include <gtest/gtest.h>

#include <future>

#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/nccl_communicator.h"
#include "core/error.h"

// The other tests count on the emulator to notice these faults.
#ifdef MOESAIC_EMULATED_CUDA
namespace moesaic::cuda {
namespace {

cudaError_t copy_a_byte(std::byte* block, cudaStream_t stream) {
  const Move move{{block, 1}, {block + 1, 1}, 1, 1};
  return launch_moves({&move, 1}, stream);
}

TEST(EmulatorDeathTest, NoticesTheWrongDevice) {
  use_device(1);
  DeviceBlock block = allocate_on_device(2);
  const Stream stream = make_stream();
  std::byte byte{};
  EXPECT_EQ(copy_a_byte(block.get(), stream.get()), cudaSuccess);

  use_device(0);
  EXPECT_EQ(copy_a_byte(block.get(), stream.get()), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaMemcpy(block.get(), &byte, 1, cudaMemcpyHostToDevice), cudaErrorInvalidDevice);
  EXPECT_EXIT(copy_a_byte(block.get(), nullptr), testing::KilledBySignal(SIGSEGV), "");
  EXPECT_DEATH(block.reset(), "released on device 0");
  use_device(1);
}

TEST(Emulator, NoticesMessagesThatDifferInSize) {
  const nccl::Library library = nccl::load();
  ASSERT_EQ(library.obstacle, "");
  const nccl::UniqueId id = NcclCommunicator::make_id(library);
  const auto exchange = [&](int rank) {
    use_device(rank);
    const DeviceBlock block = allocate_on_device(32);
    NcclCommunicator communicator(library, id, 2, rank, [] {});
    const NcclCommunicator::Message sent{1 - rank, block.get(), 8};
    const NcclCommunicator::Message received{1 - rank, block.get() + 16, 4};
    communicator.enqueue({&sent, 1}, {&received, 1});
    communicator.synchronize();
  };
  std::future<void> other = std::async(std::launch::async, exchange, 1);
  EXPECT_THROW(exchange(0), Error);
  EXPECT_THROW(other.get(), Error);
}

}  // namespace
}  // namespace moesaic::cuda
#endif
