#pragma once

#include <initializer_list>
#include <string_view>

#include "checkpoint/config.h"

// A related architecture may have a family's tensors, with settings that change what they compute. These
// functions refuse such a setting unless its value changes nothing.
namespace moesaic {

// Refuses soft caps, scaled logits, biased MLPs, hyper-connections, indexers, interleaved RoPE, gated
// attention, and the settings of DeepSeek-V4.1 and Kimi-K3. `own_keys` are those of their keys that the
// family reads itself.
void refuse_foreign_settings(const Config& config, std::initializer_list<std::string_view> own_keys = {});
// Refuses any router but one that picks among all experts by `scoring_func`, and does not scale its weights.
void refuse_foreign_routing(const Config& config, std::string_view scoring_func = "softmax");

}  // namespace moesaic
