#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "program/parallel_layout.h"

namespace moesaic {

// An ExpertMap says which of a layer's experts on one rank the device has, and finds better ones as the load
// changes. An expert's score is the recent time that it would have taken the host.
class ExpertMap {
 public:
  struct Swap {
    int evicted, incoming;
  };

  // The device starts with those of the `held` experts that are among the `resident` busiest of all. `load`
  // has a count for each expert of all ranks. Among equals, the choice is spread evenly, and so over the
  // ranks.
  ExpertMap(IndexRange held, int resident, std::span<const std::int64_t> load);

  // From here on, experts count from the rank's first.
  bool on_device(int expert) const { return on_device_[expert]; }
  void set_on_device(int expert, bool on_device) { on_device_[expert] = on_device; }

  // Takes the offsets of one step's op::Groups.
  void note_load(std::span<const std::int32_t> offsets);
  // Returns the best swap, if it is clearly worth a copy.
  std::optional<Swap> best_swap() const;

 private:
  std::vector<bool> on_device_;
  std::vector<float> scores_;
  float total_ = 0;
};

}  // namespace moesaic
