#pragma once

#include <cuda_runtime.h>

// Found in place of the back end's header of this name.
namespace moesaic::cuda {

void mma_int8(int (&c)[4], uint4 a, uint2 b);
void mma_bf16(float (&c)[4], uint4 a, uint2 b);
void mma_f16(float (&c)[4], uint4 a, uint2 b);
std::uint32_t transpose_8x8(std::uint32_t pair);
std::uint32_t to_bf16_pair(float low, float high);
std::uint32_t to_f16_pair(float low, float high);
float from_f16(std::uint16_t bits);
std::uint32_t fma_bf16_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c);
inline uint4 load_streaming(const uint4* from) { return *from; }
inline void start_copy(uint2* to, const uint2* from, bool valid) { *to = valid ? *from : uint2{0, 0}; }
inline void wait_for_copies() {}
using emulator::dynamic_shared_memory;

}  // namespace moesaic::cuda
