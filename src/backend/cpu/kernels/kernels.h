#pragma once

#include "backend/cpu/kernels/kernel_set.h"

// These functions are one instruction set's members of KernelSet, which documents them.
namespace moesaic::cpu::MOESAIC_ISA {

void pack(const std::byte* rows, int row_count, std::size_t row_bytes, bool four_bit,
          std::byte* strip_vector);
int weight_bound(const std::byte* strip, std::size_t bytes);
void matmul(const MatmulBlock& block);
void attend(const AttentionTile& tile);
void fold(const Summary* next, int value_dim, Summary* total);
extern const PairAttention kInt16Attention;
void gather_keys(const CacheLayout& layout, const std::byte* const* entries, std::byte* block);
void sum_positive(const float* scores, std::size_t stride, const float* weights, int heads, int n,
                  float* output);
void softmax_pool(const float* values, const float* gates, int tokens, int n, float* output);
void delta_rule(const DeltaStrip& strip);
void causal_conv(const float* const* inputs, const float* weights, std::size_t weight_stride, int taps, int n,
                 float* output);

void unary(UnaryKind kind, const float* x, float parameter, int n, float* output);
void binary(BinaryKind kind, const float* x, const float* y, float parameter, int n, float* output);
void rms_norm(const float* x, const float* weight, float epsilon, int n, float* output);
void rope(const float* x, const float* angles, int n, float* output);
void quantize(const ActivationFormat& format, const float* x, int n, std::byte* output);
void decode_fp8(const Fp8Layout& layout, const std::byte* row, float* values);
void narrow(const float* x, int n, FloatType type, std::byte* output);
float encode_cached(CacheType type, const float* x, int n, std::byte* codes);
float recode_cached(CacheType type, Operands operands, int n, std::byte* codes);
void accumulate(const std::byte* const* rows, FloatType type, const float* weights, int terms, bool first,
                int n, float* sum);
float maximum(const float* x, int n);
float exponentials(const float* x, float shift, float factor, int n, float* output);
float keep_at_least(const float* keys, float min_key, int n, float* weights);

std::int32_t read_memory(const std::byte* start, std::size_t bytes, PrefetchPolicy prefetch);
std::int64_t spin_int8(int rounds);
std::int64_t spin_float(int rounds);

extern const KernelSet kKernels;

}  // namespace moesaic::cpu::MOESAIC_ISA
