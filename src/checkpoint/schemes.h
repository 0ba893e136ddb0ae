#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/load_options.h"

namespace moesaic {

// A scheme is a way to quantize a float model, while loading it or for writing it out. Routers, embeddings
// and the lm_head stay float.
struct Scheme {
  std::string_view name;
  Encoding dense;  // Each encoding is Int8, Int4, or E4M3 in MX blocks.
  Encoding experts;
  int int4_group = 0;  // as in WeightFormat
};

// Every named scheme writes only formats that today's vllm-ascend loads.
std::optional<Scheme> find_scheme(std::string_view name);
// Returns the schemes' names, separated by commas.
std::string scheme_names();

// Returns a weight that quantizes `source` as it is read; or `source` in float, if the scheme leaves it
// alone. The source is float, FP8 or MXFP4.
Weight apply_scheme(const Scheme& scheme, Weight source, MatrixRole role);

}  // namespace moesaic
