#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/writer/safetensors_writer.h"
#include "program/weights/weight.h"

namespace moesaic {

inline constexpr std::string_view kFloatType = "FLOAT";
inline constexpr std::string_view kW4A8Type = "W4A8_DYNAMIC";

// Describes one of the tensors that stand for a weight on disk. Every pair of the weight's rows fills the
// same number of its bytes.
struct TensorLayout {
  TensorHeader header;
  // This returns the tensor's bytes for some rows, which must be whole pairs if they hold int4.
  std::function<std::vector<std::byte>(const WeightInfo&, const WeightBlock&)> encode;
  bool is_float = false;  // A bias is described as FLOAT, whatever its weight's type.
};

struct WeightLayout {
  Weight weight;
  std::string_view type;  // in the description
  std::vector<TensorLayout> tensors;
};

// Returns how ModelSlim 1.0.0 stores a float or MXFP4 weight, or one from apply_scheme, with any bias. Throws
// an Error for a shape that the layout cannot hold.
WeightLayout modelslim_layout(const std::string& name, const Shape& shape, const Weight& weight);

}  // namespace moesaic
