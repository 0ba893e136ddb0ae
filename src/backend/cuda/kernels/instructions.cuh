#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "quant/encoding.h"

// This header has every line of PTX in the portable kernels, and all its functions run on sm_80. The emulator
// replaces it.
//
// In the matrix instructions, lane 4g + t of the warp holds c[0] and c[1] at row g, columns 2t and 2t + 1 of
// a 16 x 8 result, and c[2] and c[3] at row g + 8. Its a.x and a.z belong to row g, a.y and a.w to row g + 8,
// and b to column g. a.x and a.y meet b.x; a.z and a.w meet b.y.
namespace moesaic::cuda {

__device__ inline void mma_int8(int (&c)[4], uint4 a, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ inline void mma_bf16(float (&c)[4], uint4 a, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ inline void mma_f16(float (&c)[4], uint4 a, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Loads four 8 x 8 matrices of 16-bit values from shared memory. Lane 8m + r gives the address of row r of
// matrix m, and lane 4g + t gets row g, columns 2t and 2t + 1 of each.
__device__ inline uint4 load_matrices(const std::byte* row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(shared_address(row))
               : "memory");
  return v;
}

__device__ inline uint4 load_transposed_matrices(const std::byte* row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(shared_address(row))
               : "memory");
  return v;
}

// The result is within 2 ulp, and exactly 1 for an exponent of 0. A subnormal result becomes 0.
__device__ inline float fast_exp2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// A pair is two 16-bit floats in a word, the earlier one in the low half. Narrowing rounds to nearest even.
__device__ inline std::uint32_t to_bf16_pair(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline std::uint32_t to_f16_pair(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline float from_f16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Computes a * b + c, and keeps subnormals.
__device__ inline std::uint32_t fma_bf16_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Returns bytes 1 and 3 of a word of FP8 codes as a pair of f16, exactly. No code may be E4M3's NaN.
template <Encoding kEncoding>
__device__ std::uint32_t odd_codes_as_f16(std::uint32_t codes) {
  if constexpr (kEncoding == Encoding::E5M2) return codes & 0xFF00FF00;
  // The factor, 256, makes up for the exponent's bias.
  std::uint32_t pair = (codes & 0x80008000) | (codes >> 1 & 0x3F803F80);
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));
  return pair;
}

// `a` is E4M3 or E5M2, and `b` is E4M3. FP8 tensor cores keep fewer bits of a sum than an f32 has.
template <Encoding kEncoding>
__device__ void mma_fp8(float (&c)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 890 && CUDART_VERSION >= 12040
  if constexpr (kEncoding == Encoding::E4M3) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.f32.e5m2.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
#else
#pragma unroll
  for (int shift = 0; shift <= 8; shift += 8) {
    const auto left = [&](std::uint32_t codes) { return odd_codes_as_f16<kEncoding>(codes << shift); };
    const auto right = [&](std::uint32_t codes) { return odd_codes_as_f16<Encoding::E4M3>(codes << shift); };
    mma_f16(c, {left(a.x), left(a.y), left(a.z), left(a.w)}, {right(b.x), right(b.y)});
  }
#endif
}

// This load is for data that is read once, and so bypasses L1.
__device__ inline uint4 load_streaming(const uint4* from) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from));
  return v;
}

// Starts filling 16 bytes of shared memory with the source's first `bytes`, and with zeros after them. Both
// addresses are multiples of 16.
__device__ inline void start_copy(std::byte* to, const std::byte* from, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
}

// Makes a group of the copies that this thread has started since the last call.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the last kPending.
template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline std::byte* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

}  // namespace moesaic::cuda
