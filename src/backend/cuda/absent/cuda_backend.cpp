#include "backend/cuda/cuda_backend.h"

#include "core/error.h"

// A build without the CUDA toolkit knows the device by name, and refuses it.
constinit const moesaic::Device moesaic::cuda::kDevice{
    .name = "cuda", .make_backend = [](const BackendOptions& /*options*/) -> std::unique_ptr<Backend> {
      fail("--device cuda: this build has no CUDA back end; build it again with nvcc on the PATH");
    }};
