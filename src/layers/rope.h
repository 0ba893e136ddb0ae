#pragma once

#include <vector>

#include "checkpoint/config.h"

namespace moesaic {

struct Rope {
  std::vector<float> frequencies;  // one for each pair of channels, in radians per position
  float factor = 1;                // on the cosines and sines
  float score_factor = 1;          // on the scores, in the families that follow DeepSeek's YaRN
  int max_positions = 0;           // after scaling
};

// Reads either spelling of the settings: `rope_theta` with `rope_scaling`, or `rope_parameters`.
Rope read_rope(const Config& config, int head_dim);

}  // namespace moesaic
