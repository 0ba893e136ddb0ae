#include <gtest/gtest.h>

#include <future>

#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/nccl/nccl_communicator.h"
#include "core/error.h"

// The other tests count on the emulator to notice these faults.
#ifdef MOESAIC_EMULATED_CUDA
#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/launch.cuh"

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

// Copies values 0 and 1, and then writes what shared memory holds after each wait.
__global__ void watch_copies(uint4* values) {
  if (threadIdx.x != 0) return;
  auto* staged = reinterpret_cast<uint4*>(dynamic_shared_memory());
  for (int i = 0; i < 2; ++i) {
    staged[i] = values[i];
    start_copy(reinterpret_cast<std::byte*>(staged + i), reinterpret_cast<std::byte*>(values + i));
    commit_copies();
  }
  wait_for_copies<1>();
  values[2] = {staged[0].x, staged[1].x, 0, 0};
  wait_for_copies<0>();
  values[2].z = staged[1].x;
}

TEST(Emulator, ACopyArrivesOnlyWhenItIsWaitedFor) {
  uint4 values[3] = {{7, 0, 0, 0}, {8, 0, 0, 0}, {}};
  ASSERT_EQ(launch(watch_copies, dim3(1), kWarpSize, &values[0], nullptr, 2 * sizeof(uint4)), cudaSuccess);
  EXPECT_EQ(values[2].x, 7U);
  EXPECT_EQ(values[2].y, ~0U);
  EXPECT_EQ(values[2].z, 8U);
}

TEST(Emulator, AStreamWorksOnlyWhenItIsWaitedFor) {
  use_device(0);
  const Stream stream = make_stream();
  std::byte bytes[] = {std::byte{7}, {}};
  ASSERT_EQ(copy_a_byte(bytes, stream.get()), cudaSuccess);
  EXPECT_EQ(bytes[1], std::byte{});
  ASSERT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_EQ(bytes[1], bytes[0]);
}

TEST(Emulator, ACaptureThatThrowsLeavesTheStreamUsable) {
  use_device(0);
  const Stream stream = make_stream();
  EXPECT_THROW(capture(stream.get(), [] { fail("another rank has failed"); }), Error);
  std::byte bytes[] = {std::byte{7}, {}};
  ASSERT_EQ(copy_a_byte(bytes, stream.get()), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_EQ(bytes[1], bytes[0]);
}

TEST(Emulator, NoticesMessagesThatDifferInSize) {
  const nccl::Library library = nccl::load();
  ASSERT_EQ(library.obstacle, "");
  const nccl::UniqueId id = NcclCommunicator::make_id(library);
  const auto exchange = [&](int rank) {
    use_device(rank);
    const DeviceBlock block = allocate_on_device(32);
    const Stream stream = make_stream();
    NcclCommunicator communicator(library, id, 2, rank, [] {});
    const NcclCommunicator::Message sent{1 - rank, block.get(), 8};
    const NcclCommunicator::Message received{1 - rank, block.get() + 16, 4};
    communicator.enqueue({&sent, 1}, {&received, 1}, stream.get());
    communicator.synchronize(stream.get());
  };
  std::future<void> other = std::async(std::launch::async, exchange, 1);
  EXPECT_THROW(exchange(0), Error);
  EXPECT_THROW(other.get(), Error);
}

}  // namespace
}  // namespace moesaic::cuda
#endif
