#pragma once

#include <atomic>

// No emulator can run CUTLASS's kernel. A plain one takes its place, with the same groups, tiles and
// epilogue.
namespace emulator {

enum class Int8Gemm { Absent, Right, WrongWhenDense, WrongWhenGrouped, WritesPaddingRows, Unlaunchable };

// An A100 has no such kernel, and a test may change that.
inline Int8Gemm int8_gemm = Int8Gemm::Absent;
inline std::atomic<int> int8_gemm_runs;

}  // namespace emulator
