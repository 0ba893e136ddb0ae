#include "backend/cpu/kernels/kernels.h"

#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {

static_assert(kInt8TileRows <= kMaxTileRows && kFloatTileRows <= kMaxTileRows);

// An int8 block always has the maximum height, because preparing a strip for fewer rows costs more than the
// cache misses do.
constexpr Blockings kBlockings{.int8 = {.bytes = 192 << 10, .min_rows = 96, .max_rows = 96},
                               .floats = {.bytes = 192 << 10, .min_rows = 24, .max_rows = 96}};

constinit const KernelSet kKernels{
    .lanes = kLanes,
    .pack = pack,
    .weight_bound = weight_bound,
    .matmul = matmul,
    .blockings = &kBlockings,
    .attend = attend,
    .pair_attention = &kInt16Attention,
    .fold = fold,
    .gather_keys = gather_keys,
    .sum_positive = sum_positive,
    .softmax_pool = softmax_pool,
    .delta_rule = delta_rule,
    .causal_conv = causal_conv,
    .unary = unary,
    .binary = binary,
    .rms_norm = rms_norm,
    .rope = rope,
    .quantize = quantize,
    .decode_fp8 = decode_fp8,
    .encode_cached = encode_cached,
    .recode_cached = recode_cached,
    .accumulate = accumulate,
    .maximum = maximum,
    .exponentials = exponentials,
    .keep_at_least = keep_at_least,
    .read_memory = read_memory,
    .spin_int8 = spin_int8,
    .spin_float = spin_float,
};

}  // namespace moesaic::cpu::MOESAIC_ISA
