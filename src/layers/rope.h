#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "program/ops.h"

namespace moesaic {

struct Rope {
  int head_dim = 0;
  // There is one frequency, in radians per position, for each pair of a head's rotary channels.
  std::vector<float> frequencies;
  float factor = 1;        // on the cosines and sines
  float score_factor = 1;  // on the scores, in the families that follow DeepSeek's YaRN
  int max_positions = 0;   // after scaling
  op::RotaryChannels channels;

  // Returns the same rotation for heads of another width.
  Rope for_heads(int width, op::RotaryChannels which = {}) const;
  // Returns the rotation that undoes this one, but for its factor.
  Rope reversed() const;
};

// Reads either spelling of the settings: `rope_theta` with `rope_scaling`, or `rope_parameters`. A
// `partial_rotary_factor` below 1 is refused unless `may_be_partial`. Without that key, `default_dim`
// channels rotate, or else all.
Rope read_rope(const Config& config, int head_dim, bool may_be_partial = false,
               std::optional<int> default_dim = {});
// Rotates `dim` channels, by these settings alone. The config gives the context's length.
Rope make_rope(const Config& config, int dim, double theta, const std::optional<Config>& scaling);

}  // namespace moesaic
