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

// What llm-compressor writes. `settings` is the config's quantization_config.
std::unique_ptr<Dialect> make_compressed_tensors_dialect(const Config& settings);

// Whether the layer has a scale or FP8 elements.
bool has_fp8_tensors(const LayerTensors& layer);

// `quant_method: fp8`: DeepSeek's blocks, or one scale for each tensor. The tensors tell which layers are
// quantized.
std::unique_ptr<Dialect> make_fp8_dialect(const Config& settings);

// ModelOpt keeps its settings in this file, and from version 0.31 in config.json too.
inline constexpr std::string_view kModelOptSettings = "hf_quant_config.json";

// Whether settings without a `quant_method` are ModelOpt's.
bool is_modelopt(const Config& settings);

// What NVIDIA's Model Optimizer writes, and `quant_method: mxfp8`, which stores the same. A layer is
// quantized if it has a scale or FP8 elements, so the lists of excluded layers are not needed.
std::unique_ptr<Dialect> make_modelopt_dialect(const Config& settings, std::string_view method);

}  // namespace moesaic
