#include "backend/cuda/cuda_backend.h"

#include "core/error.h"

namespace moesaic::cuda {
namespace {

[[noreturn]] void refuse() {
  fail("--device cuda: this build has no CUDA back end; build it again with nvcc on the PATH");
}

}  // namespace

int device_count() { return 0; }

std::unique_ptr<Backend> make_backend(int /*threads*/, LaunchMode /*dispatch*/, int /*device*/) { refuse(); }

std::unique_ptr<comm::DeviceLink> make_link(int /*device*/) { refuse(); }

double measure_read_bandwidth() { refuse(); }

}  // namespace moesaic::cuda
