#include "layers/layer_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "layers/model_builder.h"

namespace moesaic {
namespace {

constexpr std::string_view kFullAttention = "full_attention";
constexpr std::string_view kSlidingAttention = "sliding_attention";

}  // namespace

LayerRule read_layer_types(const Config& config, std::string_view type, LayerRule by_default, bool sparse) {
  if (!config.has("layer_types")) return by_default;
  std::vector<bool> matches;
  for (const std::string& name : config.texts("layer_types")) {
    // Older versions of transformers have a name for each family's sparse layers.
    const bool is_indexed =
        name == "indexed_attention" || name == "deepseek_sparse_attention" || name == "minimax_m3_sparse";
    if (name != type && name != kFullAttention && !(sparse && is_indexed)) {
      config.reject("layer_types", fmt::format("{:.40} is not supported for this model; {} and {} are", name,
                                               kFullAttention, type));
    }
    matches.push_back(name == type || (is_indexed && type == "indexed_attention"));
  }
  if (std::ssize(matches) != read_layer_count(config))
    config.reject("layer_types", "expected as many entries as num_hidden_layers");
  return [matches = std::move(matches)](int layer) -> bool { return matches[layer]; };
}

LayerRule read_linear_layers(const Config& config, bool sparse) {
  config.refuse_shadowed_override("full_attention_interval", "layer_types");
  const int interval = config.count("full_attention_interval", 4);
  return read_layer_types(
      config, "linear_attention", [interval](int i) { return (i + 1) % interval != 0; }, sparse);
}

LayerRule read_layer_flags(const Config& config, std::string_view key, int layers) {
  std::vector<int> flags = config.integers(key);
  if (std::ssize(flags) < layers) config.reject(key, "expected as many entries as num_hidden_layers");
  return [flags = std::move(flags)](int layer) { return flags[layer] != 0; };
}

int read_window(const Config& config) {
  return config.has("sliding_window") ? config.count("sliding_window") : 0;
}

int read_qwen_window(const Config& config) {
  const Config qwen = config.with_defaults(R"({"sliding_window": 4096})");
  // transformers saves a window that is switched off as null or as 0.
  return qwen.has("sliding_window") && qwen.flag("use_sliding_window", false) ? read_window(qwen) : 0;
}

LayerWindows read_layer_windows(const Config& config, int window, const LayerRule& by_default) {
  if (window == 0 && std::ranges::count(config.texts("layer_types"), kSlidingAttention) > 0)
    config.diagnose("layer_types", "it has sliding_attention, but sliding_window is absent or switched off");
  return [window, slides = read_layer_types(config, kSlidingAttention, by_default)](int layer) {
    return slides(layer) ? window : 0;
  };
}

LayerWindows read_uniform_windows(const Config& config, int window) {
  refuse_other_layer_types(config, window > 0 ? kSlidingAttention : kFullAttention);
  return [window](int /*layer*/) { return window; };
}

void refuse_other_masks(const Config& config, std::string_view own_key) {
  config.allow_only(R"({"is_causal": true})");
  for (const char* key : {"index_topk", "sparse_attention_config", "rswa_window"}) {
    if (key != own_key && config.has(key))
      config.diagnose(key, "sparse attention is not supported for this model");
  }
  for (const char* key : {"attention_chunk_size", "dual_chunk_attention_config"}) {
    if (config.has(key)) config.diagnose(key, "chunked attention is not supported");
  }
}

void refuse_windows(const Config& config) {
  if (!config.has("sliding_window") || !config.flag("use_sliding_window", true)) return;
  config.diagnose(config.spelling({"use_sliding_window", "sliding_window"}),
                  "sliding-window attention is not supported for this model");
}

void refuse_other_layer_types(const Config& config, std::string_view type) {
  for (const std::string& name : config.texts("layer_types")) {
    if (name != type)
      config.diagnose("layer_types", fmt::format("every layer of this model must be {}", type));
  }
}

}  // namespace moesaic
