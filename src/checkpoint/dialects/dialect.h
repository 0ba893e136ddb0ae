#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "checkpoint/stored_weight.h"

namespace moesaic {

struct StoredMatrix {
  Weight weight;
  std::string type;            // in its dialect's words
  bool includes_bias = false;  // so the layer's "bias" must not be added
};

// One way of storing weights on disk.
class Dialect {
 public:
  virtual ~Dialect() = default;

  virtual std::string_view name() const = 0;
  // Whether `--quantization method` asks for this dialect.
  virtual bool answers_to(std::string_view method) const { return method == name(); }
  // What its weight files' names usually start with.
  virtual std::string_view file_stem() const { return "model"; }
  // Whether a bias that the model's config does not announce is to be read. Smoothing leaves such biases.
  virtual bool adds_bias(const TensorStore& /*tensors*/, const std::string& /*name*/) const { return false; }
  // Whether the states that enter a draft layer must first be multiplied by `rot.weight`.
  virtual bool rotates_draft_states() const { return false; }
  // Takes the layer's weight, and whatever belongs to it.
  virtual StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) = 0;
};

inline constexpr std::string_view kFloatDialect = "float";

std::unique_ptr<Dialect> make_float_dialect();
// The dialect of the checkpoint in `folder`, going by its description file or its config.
std::unique_ptr<Dialect> detect_dialect(const std::filesystem::path& folder, const Config& config);

// A layer that is not quantized, in any dialect.
StoredMatrix float_matrix(const LayerTensors& layer);

// From a list of rows and columns, such as [128, 128]. Whole rows if the key is absent.
BlockShape read_block_shape(const Config& settings, std::string_view key);

}  // namespace moesaic
