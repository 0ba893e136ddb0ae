#pragma once

#include <vector>

#include "checkpoint/config.h"

namespace moesaic {

struct Rope {
  int head_dim = 0;
  // There is one frequency, in radians per position, for each pair of a head's first channels. Any other
  // channels are not rotated.
  std::vector<float> frequencies;
  float factor = 1;        // on the cosines and sines
  float score_factor = 1;  // on the scores, in the families that follow DeepSeek's YaRN
  int max_positions = 0;   // after scaling
};

// Reads either spelling of the settings: `rope_theta` with `rope_scaling`, or `rope_parameters`. A
// `partial_rotary_factor` below 1 is refused unless `may_be_partial`. Without that key, `default_dim`
// channels rotate, or else all.
Rope read_rope(const Config& config, int head_dim, bool may_be_partial = false,
               std::optional<int> default_dim = {});

}  // namespace moesaic
