#include "engine/model_info.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr const char* kFileName = "generation_config.json";

std::optional<Config> read_if_present(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return std::nullopt;
  return Config::read(path);
}

// Lays the settings over the defaults so far. Its end tokens add to the checkpoint's, without which replies
// would not end.
void apply(const Config& settings, ModelInfo& info) {
  const auto number = [&](const char* key, float& value, bool (*valid)(float), const char* range) {
    value = static_cast<float>(std::clamp<double>(settings.number(key, value), -FLT_MAX, FLT_MAX));
    if (!valid(value)) settings.reject(key, range);
  };
  SamplingParams& sampling = info.default_sampling;
  number("temperature", sampling.temperature, [](float t) { return t >= 0; }, "expected at least 0");
  number("min_p", sampling.min_p, [](float p) { return p >= 0 && p <= 1; }, "expected 0 to 1");
  number("top_p", sampling.top_p, [](float p) { return p > 0 && p <= 1; }, "expected above 0, and at most 1");
  number(
      "repetition_penalty", info.default_repetition_penalty, [](float p) { return p > 0; },
      "expected above 0");
  const auto is_penalty = [](float p) { return p >= -2 && p <= 2; };
  number("presence_penalty", info.default_presence_penalty, is_penalty, "expected -2 to 2");
  number("frequency_penalty", info.default_frequency_penalty, is_penalty, "expected -2 to 2");
  info.default_skip_special_tokens = settings.flag("skip_special_tokens", info.default_skip_special_tokens);
  sampling.top_k = std::max(0, settings.integer("top_k", sampling.top_k));
  if (settings.has("max_new_tokens")) info.default_max_tokens = settings.count("max_new_tokens");
  for (const TokenId token : settings.integers("eos_token_id")) {
    if (std::ranges::count(info.eos_tokens, token) == 0) info.eos_tokens.push_back(token);
  }
}

// The checkpoint's `max_new_tokens` is only a default, but the operator's limits every request.
void apply_from_operator(const Config& settings, ModelInfo& info) {
  apply(settings, info);
  if (settings.has("max_new_tokens")) info.max_new_tokens = info.default_max_tokens;
}

void apply_overrides(const std::string& json, ModelInfo& info) {
  constexpr std::array<std::string_view, 10> kKnown{"temperature",
                                                    "min_p",
                                                    "top_p",
                                                    "repetition_penalty",
                                                    "presence_penalty",
                                                    "frequency_penalty",
                                                    "skip_special_tokens",
                                                    "top_k",
                                                    "max_new_tokens",
                                                    "eos_token_id"};
  const Config overrides = Config::parse(json, "--override-generation-config");
  apply_from_operator(overrides, info);
  for (const std::string& key : overrides.keys()) {
    if (std::ranges::count(kKnown, key) == 0)
      log::warning("--override-generation-config: {} has no effect", key);
  }
}

}  // namespace

ModelInfo read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                   const EngineOptions& options) {
  const std::optional<Config> own = read_if_present(folder / kFileName);
  ModelInfo info{.eos_tokens = (own && own->has("eos_token_id") ? *own : config).integers("eos_token_id")};
  if (options.generation_config == "auto") {
    if (own) apply(*own, info);
  } else if (options.generation_config != "vllm") {
    const std::optional<Config> other =
        read_if_present(std::filesystem::path(options.generation_config) / kFileName);
    if (!other) {
      fail("--generation-config {}: expected auto, vllm or a folder that has {}", options.generation_config,
           kFileName);
    }
    apply_from_operator(*other, info);
  }
  if (options.override_generation_config) apply_overrides(*options.override_generation_config, info);
  return info;
}

}  // namespace moesaic
