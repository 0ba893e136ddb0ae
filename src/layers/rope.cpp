#include "layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace moesaic {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kMaxPositions = 1 << 24;  // angles are float32, which counts no further

void extend_context(Rope& rope, double positions) {
  rope.max_positions = std::max(rope.max_positions, static_cast<int>(std::min(positions, kMaxPositions)));
}

// A `ramp` of 0 keeps the frequency, and 1 slows it by the whole factor.
void slow_down(float& frequency, double factor, double ramp) {
  ramp = std::clamp(ramp, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (1 - ramp + ramp / factor));
}

void apply_yarn(Rope& rope, const Config& scaling, double theta) {
  const double original = scaling.count("original_max_position_embeddings", rope.max_positions);
  const double factor = scaling.positive("factor", rope.max_positions / original);
  const double dim = 2.0 * static_cast<double>(rope.frequencies.size());
  // Returns the pair of channels that makes this many turns over the original context.
  const auto pair_turning = [&](double turns) {
    return dim * std::log(original / (kTurn * turns)) / (2 * std::log(theta));
  };
  double low = pair_turning(scaling.positive("beta_fast", 32));
  double high = pair_turning(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, dim - 1);
  if (high == low) high += 0.001;
  for (std::size_t j = 0; j < rope.frequencies.size(); ++j) {
    slow_down(rope.frequencies[j], factor, (static_cast<double>(j) - low) / (high - low));
  }

  const auto magnitude = [&](double scale) { return factor <= 1 ? 1 : 1 + 0.1 * scale * std::log(factor); };
  const double mscale = scaling.number("mscale", 0);
  const double mscale_all_dim = scaling.number("mscale_all_dim", 0);
  const double implied =
      mscale != 0 && mscale_all_dim != 0 ? magnitude(mscale) / magnitude(mscale_all_dim) : magnitude(1);
  rope.factor = static_cast<float>(scaling.number("attention_factor", implied));
  rope.score_factor = static_cast<float>(std::pow(magnitude(mscale_all_dim), 2));
  extend_context(rope, original * factor);
}

void apply_llama3(Rope& rope, const Config& scaling) {
  const double factor = scaling.positive("factor");
  const double original = scaling.count("original_max_position_embeddings", rope.max_positions);
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high < low) scaling.reject("high_freq_factor", "expected at least low_freq_factor");
  for (float& frequency : rope.frequencies) {
    slow_down(frequency, factor, (high - original * frequency / kTurn) / (high - low));
  }
}

void apply_linear(Rope& rope, const Config& scaling) {
  const double factor = scaling.positive("factor");
  for (float& frequency : rope.frequencies) slow_down(frequency, factor, 1);
  extend_context(rope, rope.max_positions * factor);
}

// Returns how many of a head's channels are rotated, if `place` says so.
std::optional<int> read_rotary_dim(const Config& place, int head_dim, bool may_be_partial) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  if (!place.has(kKey)) return std::nullopt;
  const double fraction = place.positive(kKey);
  if (fraction == 1) return head_dim;
  if (!may_be_partial) {
    place.diagnose(kKey, "only 1 is supported for this model");
    return head_dim;
  }
  if (fraction > 1) place.reject(kKey, "expected at most 1");
  return static_cast<int>(head_dim * fraction);
}

void refuse_unsupported_rope(const Config& settings) {
  // The first two keys would hold the settings of one type of layer. vLLM reads the others.
  for (const char* key :
       {"full_attention", "sliding_attention", "rope_dim", "alpha", "max_trained_positions"}) {
    if (settings.has(key)) settings.diagnose(key, "not supported");
  }
  settings.allow_only(R"({"use_fope": false})");
  // M-RoPE gives a token three positions, and these keys say which turns which channels. For text the three
  // are equal, so the keys are only checked.
  settings.integers("mrope_section");
  settings.flag("mrope_interleaved", false);
}

}  // namespace

Rope Rope::for_heads(int width, op::RotaryChannels which) const {
  Rope rope = *this;
  rope.head_dim = width;
  rope.channels = which;
  return rope;
}

Rope Rope::reversed() const {
  Rope rope = *this;
  for (float& frequency : rope.frequencies) frequency = -frequency;
  return rope;
}

Rope read_rope(const Config& config, int head_dim, bool may_be_partial, std::optional<int> default_dim) {
  // A user who adds `rope_scaling` to a file that already has `rope_parameters` means it to apply.
  const std::optional<Config> parameters = config.object("rope_parameters");
  const std::optional<Config> scaling = config.object(config.spelling({"rope_scaling", "rope_parameters"}));
  double theta = 10000;
  int dim = default_dim.value_or(head_dim);
  std::optional<Config> source_of_dim;
  for (const std::optional<Config>& place : {std::optional(config), parameters, scaling}) {
    if (!place) continue;
    theta = place->positive("rope_theta", theta);
    if (const std::optional<int> rotary_dim = read_rotary_dim(*place, head_dim, may_be_partial)) {
      dim = *rotary_dim;
      source_of_dim = place;
    }
  }
  if (dim == head_dim && dim % 2 != 0) config.reject("head_dim", "rotary heads need an even width");
  if (source_of_dim && (dim == 0 || dim % 2 != 0))
    source_of_dim->reject("partial_rotary_factor", "it must leave a head an even number of rotary channels");
  return make_rope(config, dim, theta, scaling).for_heads(head_dim);
}

Rope make_rope(const Config& config, int dim, double theta, const std::optional<Config>& scaling) {
  Rope rope{.head_dim = dim, .max_positions = config.count("max_position_embeddings")};
  // The frequencies are computed in float32, as transformers does: at long contexts, the last bit of a
  // frequency shows in the angle.
  for (int channel = 0; channel < dim; channel += 2) {
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(channel) / static_cast<float>(dim)));
  }
  if (!scaling) return rope;
  refuse_unsupported_rope(*scaling);

  const std::string_view type_key = scaling->spelling({"rope_type", "type"});
  const std::string type = scaling->text(type_key, "default");
  if (type == "yarn") {
    apply_yarn(rope, *scaling, theta);
  } else if (type == "llama3") {
    apply_llama3(rope, *scaling);
  } else if (type == "linear") {
    apply_linear(rope, *scaling);
  } else if (type != "default" && type != "dynamic") {  // the latter acts only past max_position_embeddings
    scaling->diagnose(type_key, "not supported; default, dynamic, linear, llama3 and yarn are");
  }
  return rope;
}

}  // namespace moesaic
