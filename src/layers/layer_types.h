#pragma once

#include <functional>
#include <string_view>

#include "checkpoint/config.h"

// These functions read which layers attend in which way: `layer_types`, and the settings of sliding windows.
namespace moesaic {

using LayerRule = std::function<bool(int layer)>;
// Returns a layer's window in tokens, or 0 if it has full attention.
using LayerWindows = std::function<int(int layer)>;

// Returns which layers are of `type`. All others must be `full_attention`, for which a `sparse` family has
// more names. If the config has no `layer_types`, the result is `by_default`.
LayerRule read_layer_types(const Config& config, std::string_view type, LayerRule by_default,
                           bool sparse = false);
// Returns Qwen's `linear_attention` layers, which may also follow from `full_attention_interval`.
LayerRule read_linear_layers(const Config& config, bool sparse = false);
// Returns which layers have a number other than 0 in this list. It may go on, for draft layers.
LayerRule read_layer_flags(const Config& config, std::string_view key, int layers);

// Returns `sliding_window`, or 0 if that is absent.
int read_window(const Config& config);
// Returns the same if `use_sliding_window` is true, and otherwise 0.
int read_qwen_window(const Config& config);

// Gives `window` to the `sliding_attention` layers. If the config has no `layer_types`, `by_default` says
// which they are.
LayerWindows read_layer_windows(const Config& config, int window, const LayerRule& by_default);
// Gives `window` to every layer. The config's `layer_types`, if it has them, must agree.
LayerWindows read_uniform_windows(const Config& config, int window);

// Refuses a config whose attention is not causal, or is chunked, or is sparse in any way but that of
// `own_key`.
void refuse_other_masks(const Config& config, std::string_view own_key = {});
// Refuses a config that asks for a window.
void refuse_windows(const Config& config);
// Refuses a config whose `layer_types` has any other type than this.
void refuse_other_layer_types(const Config& config, std::string_view type = "full_attention");

}  // namespace moesaic
