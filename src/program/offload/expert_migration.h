#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <span>
#include <vector>

#include "program/device_access.h"
#include "program/offload/expert_layers.h"
#include "program/offload/expert_map.h"

namespace moesaic {

// An ExpertMigration makes a device's experts follow the load, while steps go on. In a round, each layer may
// evict one expert. A thread reads a busier one into its memory, and a later step admits it. Meanwhile the
// host serves both.
class ExpertMigration {
 public:
  struct Layer {
    ExpertMap* map;
    const std::vector<std::vector<Weight>>* weights;  // of each expert
  };

  // `check_files` throws an Error if what was read may differ from the weights that the host has.
  ExpertMigration(std::vector<Layer> layers, WeightSlots& slots, std::function<void()> check_files)
      : layers_(std::move(layers)), slots_(slots), check_files_(std::move(check_files)) {}

  ~ExpertMigration() { stopping_ = true; }

  // Changes the maps, and the device's weights for later launches. No layer may be under way.
  void update_maps();
  // Call this once the launches before update_maps() have finished.
  void start_reading();

 private:
  struct Move {
    const Layer* layer;
    ExpertMap::Swap swap;
  };

  template <typename Visit>
  void for_each_weight(Visit visit) const;
  void admit();

  std::vector<Layer> layers_;
  WeightSlots& slots_;
  const std::function<void()> check_files_;
  std::vector<Move> moves_;  // of the current round
  std::atomic<bool> stopping_{false};
  std::future<void> reading_;  // This comes last, so that its thread ends before the rest is destroyed.
};

}  // namespace moesaic
