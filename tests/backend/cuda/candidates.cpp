#include <cstdlib>

#include "backend/cuda/cuda_backend.h"
#include "backend/suite/harness.h"
#include "core/error.h"

namespace moesaic::test {

std::vector<Candidate> candidates() {
  Candidate gpu{.name = "cuda",
                .make = [](int threads, LaunchMode mode) { return cuda::make_backend(threads, mode); },
                .runs_any_head_size = false,
                .attention_rounding = AttentionRounding::ToCacheType};
  if (std::getenv("MOESAIC_NEEDS_GPU") != nullptr) return {gpu};  // so that its lack fails the tests
  try {
    gpu.make(1, LaunchMode::Replay);
  } catch (const Error& refusal) {
    gpu.absence = refusal.what();
  }
  return {gpu};
}

}  // namespace moesaic::test
