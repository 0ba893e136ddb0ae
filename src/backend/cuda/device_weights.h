#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backend/cuda/execution/copy_queue.h"
#include "backend/cuda/weight_loader.h"
#include "program/passes/stages.h"

namespace moesaic::cuda {

// This class holds a plan's weights on the device, each once, except for the absent ones.
class DeviceWeights {
 public:
  using WeightSet = std::unordered_set<Weight>;

  static std::size_t bytes_for(const Plan& plan, const WeightSet& absent);

  // The constructor only finds the weights their places.
  DeviceWeights(const Plan& plan, const WeightSet& absent);
  // The copies may still be in the default stream.
  void load(int device, int threads);

  // An absent weight's matrix is empty.
  const TiledMatrix& operator[](const Weight& weight) const { return places_.at(weight).matrix; }
  // Returns an array on the device with the matrix of each of these weights.
  const TiledMatrix* table(std::span<const Weight> weights);

  // Makes the tables skip a weight, which keeps its memory until admit() gives that to another.
  void evict(const Weight& weight, CopyQueue& copies) const { write_entries(weight, {}, copies); }
  void admit(const Weight& incoming, const Weight& evicted, CopyQueue& copies);

 private:
  struct Place {
    TiledMatrix matrix;
    std::vector<TiledMatrix*> entries;  // in the tables
  };

  void write_entries(const Weight& weight, TiledMatrix matrix, CopyQueue& copies) const;

  std::vector<Weight> loaded_first_;
  DeviceBlock memory_;
  std::unordered_map<Weight, Place> places_;
  std::vector<DeviceBlock> tables_;
};

}  // namespace moesaic::cuda
