#include <fmt/core.h>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {
namespace {

// The file gives each block of 32 codes an axis of its own.
Tensor take_blocks_as_rows(const LayerTensors& layer) {
  Tensor blocks = layer.take("weight_blocks");
  Shape shape = layer.shape();
  const std::int64_t columns = shape.back();
  if (columns % kMxBlock != 0)
    blocks.reject(fmt::format("cannot hold {} inputs in blocks of {}", columns, kMxBlock));
  shape.back() /= kMxBlock;
  shape.push_back(kMxBlock / 2);
  blocks.expect_shape(shape);
  blocks.shape = layer.shape();
  blocks.shape.back() /= 2;
  return blocks;
}

class Mxfp4Dialect final : public Dialect {
 public:
  std::string_view name() const override { return kMxfp4Dialect; }
  bool answers_to(std::string_view method) const override { return method.ends_with(kMxfp4Dialect); }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    const bool is_quantized = layer.is_assumed() ? role == MatrixRole::Expert
                                                 : layer.has("weight_blocks") || layer.has("weight_scales");
    if (!is_quantized) return float_matrix(layer);
    WeightParts parts{.elements = {take_blocks_as_rows(layer), layer.shape(), Encoding::E2M1},
                      .group = kMxBlock};
    parts.scales = layer.grid("weight_scales", Numbers::E8M0, {.columns = kMxBlock});
    return {stored_weight(layer.weight_name(), std::move(parts)), "mxfp4"};
  }
};

}  // namespace

std::unique_ptr<Dialect> make_mxfp4_dialect() { return std::make_unique<Mxfp4Dialect>(); }

}  // namespace moesaic
