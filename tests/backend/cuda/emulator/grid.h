#pragma once

#include <cuda_runtime.h>

namespace emulator {

// Runs a kernel, block by block, with a fiber for each thread. It aborts if a warp's lanes, or a block's
// warps, wait at different places. The caller holds a MemoryAccess, so one kernel runs at a time.
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulator
