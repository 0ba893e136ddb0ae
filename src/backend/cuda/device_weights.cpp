#include "backend/cuda/device_weights.h"

#include <utility>

namespace moesaic::cuda {

std::size_t DeviceWeights::bytes_for(const Plan& plan, const WeightSet& absent) {
  std::size_t total = 0;
  for (const Weight& weight : plan.weights) total += absent.contains(weight) ? 0 : device_bytes(weight);
  return total;
}

DeviceWeights::DeviceWeights(const Plan& plan, const WeightSet& absent)
    : memory_(allocate_on_device(bytes_for(plan, absent))) {
  std::byte* next = memory_.get();
  for (const Weight& weight : plan.weights) {
    Place& place = places_[weight];
    if (absent.contains(weight)) continue;
    place.matrix = place_at(weight, std::exchange(next, next + device_bytes(weight)));
    loaded_first_.push_back(weight);
  }
}

void DeviceWeights::load(int device, int threads) {
  std::vector<PlacedWeight> placed;
  for (const Weight& weight : loaded_first_) placed.push_back({weight, (*this)[weight]});
  load_weights(placed, device, threads);
}

const TiledMatrix* DeviceWeights::table(std::span<const Weight> weights) {
  const std::size_t bytes = weights.size() * sizeof(TiledMatrix);
  auto* const table = reinterpret_cast<TiledMatrix*>(tables_.emplace_back(allocate_on_device(bytes)).get());
  std::vector<TiledMatrix> matrices;
  for (const Weight& weight : weights) {
    Place& place = places_.at(weight);
    place.entries.push_back(table + matrices.size());
    matrices.push_back(place.matrix);
  }
  check(cudaMemcpy(table, matrices.data(), bytes, cudaMemcpyHostToDevice), "loading constants");
  return table;
}

void DeviceWeights::admit(const Weight& incoming, const Weight& evicted, CopyQueue& copies) {
  write_entries(incoming, places_.at(incoming).matrix = std::exchange(places_.at(evicted).matrix, {}),
                copies);
}

void DeviceWeights::write_entries(const Weight& weight, TiledMatrix matrix, CopyQueue& copies) const {
  for (TiledMatrix* const entry : places_.at(weight).entries)
    copies.send({{reinterpret_cast<std::byte*>(&matrix), 0},
                 {reinterpret_cast<std::byte*>(entry), 0},
                 1,
                 sizeof matrix});
}

}  // namespace moesaic::cuda
