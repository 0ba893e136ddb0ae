#include "backend/cuda/cuda_backend.h"

#include "core/error.h"

namespace moesaic::cuda {
namespace {

[[noreturn]] void refuse() {
  fail("--device cuda: this build has no CUDA back end; build it again with nvcc on the PATH");
}

}  // namespace

std::unique_ptr<Backend> make_backend(int /*threads*/, Dispatch /*dispatch*/) { refuse(); }

double measure_read_bandwidth() { refuse(); }

}  // namespace moesaic::cuda
