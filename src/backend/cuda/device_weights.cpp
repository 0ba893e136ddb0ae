#include "backend/cuda/device_weights.h"

namespace moesaic::cuda {
std::size_t DeviceWeights::bytes_for(const Plan& plan) {
  std::size_t total = 0;
  for (const Weight& weight : plan.weights) total += device_bytes(weight);
  return total;
}

DeviceWeights::DeviceWeights(const Plan& plan)
    : weights_(plan.weights), memory_(allocate_on_device(bytes_for(plan))) {
  std::byte* next = memory_.get();
  for (const Weight& weight : weights_) {
    matrices_[weight] = place_at(weight, next);
    next += device_bytes(weight);
  }
}

void DeviceWeights::load(int device, int threads) {
  std::vector<PlacedWeight> placed;
  for (const Weight& weight : weights_) placed.push_back({weight, matrices_.at(weight)});
  load_weights(placed, device, threads);
}

const TiledMatrix* DeviceWeights::table(std::span<const Weight> weights) {
  std::vector<TiledMatrix> entries;
  for (const Weight& weight : weights) entries.push_back(matrices_.at(weight));
  const std::size_t bytes = std::span(entries).size_bytes();
  std::byte* const table = tables_.emplace_back(allocate_on_device(bytes)).get();
  check(cudaMemcpy(table, entries.data(), bytes, cudaMemcpyHostToDevice), "loading constants");
  return reinterpret_cast<const TiledMatrix*>(table);
}

}  // namespace moesaic::cuda
