#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/dialects/layer_patterns.h"
#include "checkpoint/load_options.h"

namespace moesaic {

// A checkpoint's tensors tell which of its layers are quantized. Without them, this goes by each layer's
// role, and by the config's list of the layers that its quantizer left out.
class AssumedLayers {
 public:
  explicit AssumedLayers(const Config& config);

  bool is_float(std::string_view layer, MatrixRole role) const;
  // Returns whether this shard of an n-gram table is FP8 in a checkpoint of this dialect.
  bool has_fp8_table(std::string_view shard, std::string_view dialect) const;

 private:
  void exclude(std::string entry);

  std::set<std::string, std::less<>> names_;  // Each is a run of whole parts of a dotted name.
  std::vector<std::string> globs_;
  LayerPatterns regexes_;
  bool announces_fp8_table_;
};

}  // namespace moesaic
