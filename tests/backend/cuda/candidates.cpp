#include <cstdlib>

#include "backend/cuda/cuda_backend.h"
#include "backend/suite/harness.h"
#include "core/error.h"

namespace moesaic::test {

std::vector<Candidate> candidates() {
  Candidate gpu{"cuda", cuda::make_backend};
  if (std::getenv("MOESAIC_NEEDS_GPU") != nullptr) return {gpu};  // so that its lack fails the tests
  try {
    gpu.make(1, Dispatch::Replay);
  } catch (const Error& refusal) {
    gpu.absence = refusal.what();
  }
  return {gpu};
}

}  // namespace moesaic::test
