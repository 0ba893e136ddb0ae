#include "engine/devices.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/machine.h"

namespace moesaic {

int thread_count(const EngineOptions& options) {
  const int threads = options.threads.value_or(std::min(this_machine().cores, kMaxThreads));
  if (threads < 1 || threads > kMaxThreads) fail("--threads {}: expected 1 to {}", threads, kMaxThreads);
  return threads;
}

std::unique_ptr<Backend> make_backend(const EngineOptions& options) {
  if (options.isa == "reference") return make_reference_backend();
  return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set(options.isa), thread_count(options),
                                           options.enforce_eager ? Dispatch::Eager : Dispatch::Replay);
}

}  // namespace moesaic
