#include "program/offload/expert_migration.h"

#include <chrono>

#include "core/log.h"

namespace moesaic {

template <typename Visit>
void ExpertMigration::for_each_weight(Visit visit) const {
  for (const auto& [layer, swap] : moves_) {
    const std::vector<Weight>& incoming = (*layer->weights)[swap.incoming];
    for (std::size_t index = 0; index < incoming.size(); ++index)
      visit(incoming[index], (*layer->weights)[swap.evicted][index]);
  }
}

// A call admits or evicts but never both, so it changes no weight twice.
void ExpertMigration::update_maps() {
  if (reading_.valid() && reading_.wait_for(std::chrono::seconds::zero()) == std::future_status::ready)
    return admit();
  if (!moves_.empty()) return;
  for (const Layer& layer : layers_) {
    const std::optional<ExpertMap::Swap> swap = layer.map->best_swap();
    if (!swap) continue;
    moves_.push_back({&layer, *swap});
    layer.map->set_on_device(swap->evicted, false);
  }
  for_each_weight([&](const Weight& /*incoming*/, const Weight& evicted) { slots_.evict(evicted); });
}

// The thread is deferred if none can be started, and the round then never ends.
void ExpertMigration::start_reading() {
  if (moves_.empty() || reading_.valid()) return;
  reading_ = std::async(std::launch::async | std::launch::deferred, [this] {
    for_each_weight([&](const Weight& incoming, const Weight& evicted) {
      if (!stopping_) slots_.load_over(incoming, evicted);
    });
    check_files_();
  });
}

void ExpertMigration::admit() {
  try {
    reading_.get();
  } catch (const std::exception& fault) {
    log::warning("The GPU's experts no longer follow the load: {}", fault.what());
    moves_.clear();
    layers_.clear();
    return;
  }
  for_each_weight([&](const Weight& incoming, const Weight& evicted) { slots_.admit(incoming, evicted); });
  for (const auto& [layer, swap] : moves_) layer->map->set_on_device(swap.incoming, true);
  moves_.clear();
}

}  // namespace moesaic
