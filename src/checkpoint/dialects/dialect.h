#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "checkpoint/stored_weight.h"

namespace moesaic {

struct StoredMatrix {
  Weight weight;
  std::string type;            // in its dialect's words
  bool includes_bias = false;  // If true, the layer's "bias" must not be added.
};

// A dialect is one tool's way of storing quantized weights on disk.
class Dialect {
 public:
  virtual ~Dialect() = default;

  virtual std::string_view name() const = 0;
  // Returns whether `--quantization method` asks for this dialect.
  virtual bool answers_to(std::string_view method) const { return method == name(); }
  // Returns the usual prefix of the dialect's weight files.
  virtual std::string_view file_stem() const { return "model"; }
  // Returns the dtype of its float scales, given that of the model's floats.
  virtual std::string usual_scale_dtype(const std::string& /*floats*/) const { return "F32"; }
  // Returns whether a bias that the model's config does not announce is to be read. Smoothing leaves such
  // biases.
  virtual bool adds_bias(const TensorStore& /*tensors*/, const std::string& /*name*/) const { return false; }
  // Returns whether the states that enter a draft layer must first be multiplied by `rot.weight`.
  virtual bool rotates_draft_states() const { return false; }
  // Names a setting that asks for a quantized cache, if there is one.
  virtual std::optional<std::string> cache_setting() const { return std::nullopt; }
  // Takes the layer's weight, and whatever belongs to it.
  virtual StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) = 0;
};

inline constexpr std::string_view kFloatDialect = "float";
inline constexpr std::string_view kMxfp4Dialect = "mxfp4";
inline constexpr std::string_view kFp8Dialect = "fp8";
inline constexpr std::string_view kDeepSeekV4Dialect = "deepseek_v4_fp8";

// Returns whether a scheme may quantize a checkpoint of this dialect. gpt-oss and DeepSeek-V4 are not
// published in float.
inline bool accepts_schemes(std::string_view dialect) {
  return dialect == kFloatDialect || dialect == kMxfp4Dialect || dialect == kDeepSeekV4Dialect;
}

std::unique_ptr<Dialect> make_float_dialect();
// Returns the config's quantization_config, in either spelling.
std::optional<Config> quantization_settings(const Config& config);
// Returns the dialect of `model`. If that is a checkpoint's folder, a description file in it counts as well
// as the config. If it is a lone config file, only the config counts.
std::unique_ptr<Dialect> detect_dialect(const std::filesystem::path& model, const Config& config);

// Takes a layer that is not quantized, in any dialect.
StoredMatrix float_matrix(const LayerTensors& layer);

// Reads a list of rows and columns, such as [128, 128]. If the key is absent, a block is a whole row.
BlockShape read_block_shape(const Config& settings, std::string_view key);

// This dialect reads what llm-compressor writes. `settings` is the config's quantization_config.
std::unique_ptr<Dialect> make_compressed_tensors_dialect(const Config& settings);

// Returns whether the layer has a scale or FP8 elements, as an assumed one does.
bool has_fp8_tensors(const LayerTensors& layer);

// This dialect reads `quant_method: fp8`, which has DeepSeek's blocks, or one scale for each tensor. The
// tensors tell which layers are quantized.
// For DeepSeek-V4 it is vLLM's `deepseek_v4_fp8`, whose routed experts may be MXFP4.
std::unique_ptr<Dialect> make_fp8_dialect(const Config& config, const Config& settings);

// This dialect reads `quant_method: mxfp4`, which is gpt-oss's. A quantized weight is the two tensors
// `_blocks` and `_scales`, and its inputs stay float.
std::unique_ptr<Dialect> make_mxfp4_dialect();

// ModelOpt keeps its settings in this file, and from version 0.31 in config.json too.
inline constexpr std::string_view kModelOptSettings = "hf_quant_config.json";

// Returns whether settings without a `quant_method` are ModelOpt's.
bool is_modelopt(const Config& settings);

// This dialect reads what NVIDIA's Model Optimizer writes, and `quant_method: mxfp8`, which stores the same.
// A layer is quantized if it has a scale or FP8 elements, so the lists of excluded layers are not needed.
std::unique_ptr<Dialect> make_modelopt_dialect(const Config& settings, std::string_view method);

}  // namespace moesaic
