#include "backend/cuda/weight_loader.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "backend/cuda/runtime.h"
#include "core/progress.h"
#include "core/threads/thread_pool.h"

namespace moesaic::cuda {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

// These are the sizes of a weight's first `weight_tiles`.
struct PartBytes {
  PartBytes(const Weight& weight, const TileShape& shape, std::size_t weight_tiles)
      : elements(weight_tiles * shape.weight_tile_bytes()),
        scales(weight_tiles * shape.tile_scale_bytes(shape.scale_bytes)),
        zeros(weight_tiles * shape.tile_scale_bytes(shape.zero_bytes)),
        bias(weight->info().has_bias ? weight_tiles * kWeightTileRows * sizeof(float) : 0) {}

  std::size_t elements, scales, zeros, bias;
};

// Calls `take(bytes)` for each part, in order.
template <typename Take>
TiledMatrix place(const Weight& weight, Take take) {
  const TileShape shape = shape_of(weight);
  const PartBytes bytes(weight, shape, shape.weight_tiles());
  const auto part = [&](std::size_t size) -> std::byte* {
    return size == 0 ? nullptr : take(round_up(size, kAlignment));
  };
  return {part(bytes.elements), part(bytes.scales), part(bytes.zeros),
          reinterpret_cast<float*>(part(bytes.bias))};
}

void copy_row(const TileShape& shape, const std::byte* from, std::byte* to) {
  const int run_inputs = shape.is_contiguous() ? shape.columns : shape.group_inputs;
  const auto bytes = [&](int inputs) { return bytes_of(shape.format.encoding, inputs); };
  for (int first = 0; first < shape.columns; first += run_inputs) {
    std::memcpy(to + bytes(first / run_inputs * shape.group_steps * kStepInputs), from + bytes(first),
                bytes(std::min(run_inputs, shape.columns - first)));
  }
}

// A loader takes some of a weight's tiles from its source to the device.
class Loader {
 public:
  void load(const Weight& weight, const TiledMatrix& matrix, int first_weight_tile, int weight_tiles) {
    const TileShape shape = shape_of(weight);
    const int rows =
        std::min(weight_tiles * kWeightTileRows, shape.rows - first_weight_tile * kWeightTileRows);
    const PartBytes before(weight, shape, first_weight_tile);
    const PartBytes own(weight, shape, weight_tiles);
    block_.read(*weight, first_weight_tile * kWeightTileRows, rows);
    WeightLoading::advance(weight->info().bytes() / shape.rows * rows);

    tiles_.assign(own.elements, {});
    for (int row = 0; row < rows; ++row)
      copy_row(shape, &block_.elements[row * weight->info().row_bytes()], &tiles_[row * shape.row_bytes()]);
    send(matrix.elements + before.elements);

    if (own.scales != 0)
      send_scales(shape, shape.format.scales, block_.scales, own.scales, matrix.scales + before.scales);
    if (own.zeros != 0)
      send_scales(shape, shape.format.zeros, block_.zeros, own.zeros, matrix.zeros + before.zeros);
    if (own.bias != 0) {
      const auto bias = std::as_bytes(std::span(block_.bias));
      tiles_.assign(bias.begin(), bias.end());
      send(reinterpret_cast<std::byte*>(matrix.bias) + before.bias);
    }
  }

 private:
  void send_scales(const TileShape& shape, ScaleType type, const std::vector<float>& values,
                   std::size_t bytes, std::byte* to) {
    tiles_.assign(bytes, {});
    for (int i = 0; i < std::ssize(values); ++i)
      store_scale(
          type, values[i],
          &tiles_[shape.scale_offset(i / shape.groups, i % shape.groups, static_cast<int>(size_of(type)))]);
    send(to);
  }

  void send(std::byte* to) const {
    check(cudaMemcpy(to, tiles_.data(), tiles_.size(), cudaMemcpyHostToDevice), "loading weights");
  }

  WeightBlock block_;
  std::vector<std::byte> tiles_;
};

}  // namespace

TileShape shape_of(const Weight& weight) {
  return {weight->info().format, weight->info().rows, weight->info().columns};
}

std::size_t device_bytes(const Weight& weight) {
  std::size_t total = 0;
  place(weight, [&](std::size_t bytes) {
    total += bytes;
    return nullptr;
  });
  return total;
}

TiledMatrix place_at(const Weight& weight, std::byte* memory) {
  return place(weight, [&](std::size_t bytes) { return std::exchange(memory, memory + bytes); });
}

void load_weights(std::span<const PlacedWeight> weights, int device, int threads) {
  struct Piece {
    const PlacedWeight* placed;
    int first_weight_tile, weight_tiles;
  };
  std::vector<Piece> pieces;
  for (const PlacedWeight& placed : weights) {
    const TileShape shape = shape_of(placed.weight);
    const auto weight_tiles = static_cast<int>(ceil_div(kPieceBytes, shape.weight_tile_bytes()));
    for (int first = 0; first < shape.weight_tiles(); first += weight_tiles)
      pieces.push_back({&placed, first, std::min(weight_tiles, shape.weight_tiles() - first)});
  }
  std::vector<Loader> loaders(threads);
  ThreadPool(threads).for_each(pieces.size(), [&](std::size_t index, int thread) {
    const auto [placed, first_weight_tile, weight_tiles] = pieces[index];
    use_device(device);
    loaders[thread].load(placed->weight, placed->matrix, first_weight_tile, weight_tiles);
  });
}

}  // namespace moesaic::cuda
