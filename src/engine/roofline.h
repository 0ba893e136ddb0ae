#pragma once

#include <map>

#include "backend/cpu/peaks.h"
#include "layers/model.h"
#include "sched/batch.h"

namespace moesaic {

// The least time in which a step can run: the sum, over its matmuls and attention, of the time to read their
// weights or cache once, or of the time for their multiply-adds if that is longer. `experts_used` counts the
// experts that had rows, for each grouping's buffer of offsets.
double roofline_seconds(const Model& model, const Batch& batch, const std::map<BufferId, int>& experts_used,
                        const cpu::Peaks& peaks);

}  // namespace moesaic
