#pragma once

#include <cuda_runtime.h>

#include "quant/encoding.h"

// The compiler finds this in place of the back end's header of this name.
namespace moesaic::cuda {

void mma_int8(int (&c)[4], uint4 a, uint2 b);
void mma_bf16(float (&c)[4], uint4 a, uint2 b);
void mma_f16(float (&c)[4], uint4 a, uint2 b);
template <Encoding kEncoding>
void mma_fp8(float (&c)[4], uint4 a, uint2 b);
uint4 load_matrices(const std::byte* row);
uint4 load_transposed_matrices(const std::byte* row);
float fast_exp2(float exponent);
std::uint32_t to_bf16_pair(float low, float high);
std::uint32_t to_f16_pair(float low, float high);
float from_f16(std::uint16_t bits);
std::uint32_t fma_bf16_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c);
inline uint4 load_streaming(const uint4* from) { return *from; }
inline void start_copy(std::byte* to, const std::byte* from, int bytes = 16) {
  emulator::start_copy(to, from, bytes);
}
template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}
using emulator::commit_copies;
using emulator::dynamic_shared_memory;

}  // namespace moesaic::cuda
