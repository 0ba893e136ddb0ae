#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/stored_elements.h"
#include "checkpoint/stored_grid.h"
#include "checkpoint/tensor_store.h"
#include "program/weights/weight.h"
#include "quant/minifloat.h"

namespace moesaic {

// Finds the tensors that make up one linear layer. They are named by what follows the layer's name: "weight",
// "weight_scale", "bias". A stack that is itself named as a weight, `down_proj`, has `down_proj_scale` and
// `down_proj_bias`.
class LayerTensors {
 public:
  // The last axis of `shape` is the inputs, and the others together become the rows. If the layer is
  // transposed, its tensors have the last two axes swapped.
  LayerTensors(TensorStore& store, std::string weight_name, Shape shape, bool is_transposed = false);

  const std::string& weight_name() const { return weight_name_; }
  std::string_view layer_name() const;
  const Shape& shape() const { return shape_; }
  std::string name_of(std::string_view part) const;

  bool is_assumed() const { return store_.is_assumed(); }
  bool has(std::string_view part) const { return store_.has(name_of(part)); }
  // Returns whichever the layer has of "weight_scale", DeepSeek-V3's "weight_scale_inv" and V4's "scale", or
  // else `usual`. Under any of these names, the scale multiplies the codes.
  std::string_view scale_part(std::string_view usual = "weight_scale") const;
  bool has_scale() const { return has(scale_part()); }
  const Tensor& take(std::string_view part) const { return store_.take(name_of(part)); }
  StoredGrid grid(std::string_view part, Numbers numbers = Numbers::Float, BlockShape block = {}) const {
    return {take(part), numbers, shape_, block, transposed_};
  }
  StoredElements elements(std::string_view part, Encoding encoding, Packing packing = Packing::Plain) const;
  // Reads "input_scale", which static activations are divided by.
  float input_scale() const;
  // Counts those of `parts` that exist as taken, because nothing depends on them.
  void set_aside(std::initializer_list<std::string_view> parts) const;
  void set_all_aside() const;

 private:
  TensorStore& store_;
  std::string weight_name_;
  Shape shape_;
  bool transposed_;
};

// Holds what a dialect found of a layer. weight = (element - zero point) * scale * row scale.
struct WeightParts {
  StoredElements elements;
  int group = 0;  // of `scales` and `zeros`, as in WeightFormat
  std::optional<StoredGrid> scales, zeros, row_scales;
  // A symmetric format may write zero points all the same. They are checked, and not kept.
  std::optional<StoredGrid> null_zeros;
  ActivationFormat activations;
  // This bias is in steps of `scales`, which then include the activations' scale. Without one, a bias is
  // worked out that makes up for the activations' zero point.
  std::optional<StoredGrid> integer_bias;
  std::vector<std::int32_t> input_order;  // as in WeightInfo; the elements are in the natural order
};

Weight stored_weight(std::string name, WeightParts parts);

// Adds a bias, with a number for each row, that is read along with the rows.
Weight with_stored_bias(Weight weight, StoredGrid bias);

Weight float_weight(const Tensor& tensor);
// Takes the layer's "weight", as E4M3 or E5M2.
StoredElements fp8_elements(const LayerTensors& layer);
// Pairs the elements with an E8M0 scale for each 32 of them, as all dialects store MX formats.
WeightParts mx_parts(const LayerTensors& layer, StoredElements elements, ActivationFormat activations,
                     std::string_view usual_scale_part = "weight_scale");

inline constexpr ActivationFormat kE4M3PerToken{.type = ActivationFormat::Type::E4M3};
inline constexpr ActivationFormat kE4M3InMxBlocks{ActivationFormat::Type::E4M3, ActivationFormat::Scaling::Mx,
                                                  kMxBlock};

}  // namespace moesaic
