#pragma once

#include <map>
#include <vector>

#include "backend/cpu/peaks.h"
#include "layers/model.h"
#include "sched/batch.h"

namespace moesaic {

// What a matmul or attention cannot avoid: reading its weights or cache once, and its multiply-adds.
struct OpCost {
  double weight_bytes = 0;
  double cache_bytes = 0;
  double int8_macs = 0;
  double float_macs = 0;

  // The longer of the time for reading and the time for arithmetic.
  double least_seconds(const cpu::Peaks& peaks) const;
};

// For each op of a step. `experts_used` counts the experts that had rows, for each grouping's buffer of
// offsets.
std::vector<OpCost> step_costs(const Model& model, const Batch& batch,
                               const std::map<BufferId, int>& experts_used);

}  // namespace moesaic
