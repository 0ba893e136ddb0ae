#pragma once

#include <span>

#include "backend/cuda/kernels/tiles.h"
#include "program/weights/weight.h"

// These functions take weights to the device, in the layout of kernels/tiles.h and at their stored width.
namespace moesaic::cuda {

TileShape shape_of(const Weight& weight);

// The result is a multiple of 256.
std::size_t device_bytes(const Weight& weight);
// Divides device_bytes() of memory among the weight's parts. The elements come first.
TiledMatrix place_at(const Weight& weight, std::byte* memory);

struct PlacedWeight {
  Weight weight;
  TiledMatrix matrix;
};

// Each thread holds a few MiB of a weight at a time. The copies may still be in the default stream.
void load_weights(std::span<const PlacedWeight> weights, int device, int threads);

}  // namespace moesaic::cuda
