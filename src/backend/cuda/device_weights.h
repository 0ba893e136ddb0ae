#pragma once

#include <unordered_map>
#include <vector>

#include "backend/cuda/runtime.h"
#include "backend/cuda/weight_loader.h"
#include "program/passes/stages.h"

namespace moesaic::cuda {

// This holds a plan's weights, each once, in the layout of kernels/tiles.h and at their stored width.
class DeviceWeights {
 public:
  static std::size_t bytes_for(const Plan& plan);

  // The constructor only finds the weights their places.
  explicit DeviceWeights(const Plan& plan);
  // Each thread holds a few MiB of a weight at a time. The copies may still be in the default stream.
  void load(int device, int threads);

  const TiledMatrix& operator[](const Weight& weight) const { return matrices_.at(weight); }
  // Returns an array on the device with the matrix of each of these weights.
  const TiledMatrix* table(std::span<const Weight> weights);

 private:
  std::vector<Weight> weights_;
  DeviceBlock memory_;
  std::unordered_map<Weight, TiledMatrix> matrices_;
  std::vector<DeviceBlock> tables_;
};

}  // namespace moesaic::cuda
