#include <algorithm>
#include <cstdint>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/kv_cache.h"

namespace moesaic::cpu {
namespace {

class Compressor {
 public:
  Compressor(Binder& binder, const op::Compress& op)
      : op_(op),
        kernels_(binder.kernels),
        type_(binder.float_type(op.source.cache)),
        width_(binder.plan[op.output].width),
        max_tokens_((op.overlaps ? 2 : 1) * op.ratio),
        positions_(binder.view(op.source.positions)),
        sequences_(binder.view(op.source.sequences)),
        block_table_(binder.view(op.source.block_table)),
        output_(binder.view(op.output)),
        cache_(binder.view(op.source.cache), cache_layout(binder.plan[op.source.cache], op.spec, kernels_), 1,
               1) {
    binder.need_thread_scratch(2 * sizeof(float) * max_tokens_ * width_);
  }

  void operator()(int row, const Worker& worker) const {
    float* const output = output_.row<float>(row);
    const int end = *positions_.row<std::int32_t>(row) + 1;
    if (end % op_.ratio != 0) {
      std::fill_n(output, width_, 0.0F);
      return;
    }
    const int begin = std::max(0, end - max_tokens_);
    const auto* const blocks = block_table_.row<KvBlockId>(*sequences_.row<std::int32_t>(row));
    auto* const values = reinterpret_cast<float*>(worker.scratch);
    float* const gates = values + std::ptrdiff_t{max_tokens_} * width_;
    for (int token = begin; token < end; ++token) {
      const std::ptrdiff_t at = std::ptrdiff_t{token - begin} * width_;
      const int first = op_.overlaps && token >= end - op_.ratio ? width_ : 0;
      load(cache_.entry(blocks, token), token % op_.ratio, first, values + at, gates + at);
    }
    kernels_.softmax_pool(values, gates, end - begin, width_, output);
  }

 private:
  // Loads a token's values and biased gates, from channel `first` on.
  void load(const std::byte* entry, std::size_t place, int first, float* values, float* gates) const {
    const auto add_channels = [&](int channel, bool to_zero, float* to) {
      const std::byte* const codes = entry + channel * size_of(type_);
      const float one = 1;
      kernels_.accumulate(&codes, type_, &one, 1, to_zero, width_, to);
    };
    add_channels(first, true, values);
    if (op_.biases.empty()) {
      std::fill_n(gates, width_, 0.0F);
      return;
    }
    std::copy_n(&op_.biases[place * op_.spec.head_dim + first], width_, gates);
    add_channels(op_.spec.padded_dims()[0] + first, false, gates);
  }

  const op::Compress& op_;
  const KernelSet& kernels_;
  FloatType type_;
  int width_, max_tokens_;
  BufferView positions_, sequences_, block_table_, output_;
  SparseCache cache_;
};

}  // namespace

RowKernel bind_row(Binder& binder, const op::Compress& op) { return Compressor(binder, op); }

}  // namespace moesaic::cpu
