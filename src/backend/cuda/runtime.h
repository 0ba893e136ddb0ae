#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>

// Owners for the CUDA runtime's resources. Every failure is an Error.
namespace moesaic::cuda {

void check(cudaError_t status, std::string_view doing);

// Checks that a GPU can run the kernels, and uses it.
cudaDeviceProp open_device(int device);
// All else here, and every launch, acts on the device that the calling thread has last used. A resource must
// be used and released on the one where it was made.
void use_device(int device);

template <typename Handle, auto kRelease>
struct Release {
  void operator()(Handle handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle, kRelease>>;

using DeviceBlock = Owned<std::byte*, cudaFree>;
using PinnedBlock = Owned<std::byte*, cudaFreeHost>;  // host memory that kernels can read at the same address
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using CudaEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using CudaGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// The block's contents are arbitrary.
DeviceBlock allocate_on_device(std::size_t bytes);
// The block is zeroed.
PinnedBlock allocate_pinned(std::size_t bytes);
Stream make_stream();
CudaEvent make_event();
// Captures the work that `enqueue` gives to the stream. Other threads may use the device meanwhile, except
// through cudaDeviceSynchronize.
CudaGraph capture(cudaStream_t stream, const std::function<void()>& enqueue);

}  // namespace moesaic::cuda
