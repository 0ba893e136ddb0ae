#pragma once

#include "backend/cpu/kernels/kernel_set.h"
#include "core/threads/thread_pool.h"
#include "program/profile.h"

namespace moesaic::cpu {

// Implements Profiler::measure_peaks() for one instruction set. Reading is tried with the matmuls' policy
// too.
Peaks measure_peaks(const KernelSet& kernels, PrefetchPolicy chosen, ThreadPool& pool);

}  // namespace moesaic::cpu
