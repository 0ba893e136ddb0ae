#include "generate/defaults.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "core/error.h"
#include "core/log.h"
#include "generate/params.h"

namespace moesaic {
namespace {

constexpr const char* kFileName = "generation_config.json";

std::optional<Config> read_if_present(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return std::nullopt;
  return Config::read(path);
}

void read_number(const Config& settings, const NumberRange& range, float& value) {
  value = static_cast<float>(std::clamp<double>(settings.number(range.name, value), -FLT_MAX, FLT_MAX));
  if (range.contains(value)) return;
  const bool has_max = range.max < NumberRange::kUnbounded;
  std::string expected = fmt::format("expected {}{:g}",
                                     range.excludes_min ? "above "
                                     : has_max          ? ""
                                                        : "at least ",
                                     range.min);
  if (has_max) expected += fmt::format("{} {:g}", range.excludes_min ? ", and at most" : " to", range.max);
  settings.reject(range.name, expected);
}

// Overrides the defaults with `settings`. End tokens are added to the checkpoint's, without which replies
// would not end.
void apply_settings(const Config& settings, GenerationDefaults& defaults) {
  read_number(settings, param_ranges::kTemperature, defaults.sampling.temperature);
  read_number(settings, param_ranges::kMinP, defaults.sampling.min_p);
  read_number(settings, param_ranges::kTopP, defaults.sampling.top_p);
  read_number(settings, param_ranges::kRepetitionPenalty, defaults.penalties.repetition);
  read_number(settings, param_ranges::kPresencePenalty, defaults.penalties.presence);
  read_number(settings, param_ranges::kFrequencyPenalty, defaults.penalties.frequency);
  defaults.skip_special_tokens = settings.flag("skip_special_tokens", defaults.skip_special_tokens);
  defaults.sampling.top_k = std::max(0, settings.integer("top_k", defaults.sampling.top_k));
  if (settings.has("max_new_tokens")) defaults.chat_tokens = settings.count("max_new_tokens");
  for (const TokenId token : settings.integers("eos_token_id")) {
    if (std::ranges::count(defaults.eos_tokens, token) == 0) defaults.eos_tokens.push_back(token);
  }
}

// The checkpoint's `max_new_tokens` is only a default, but the operator's limits every request.
void apply_from_operator(const Config& settings, GenerationDefaults& defaults) {
  apply_settings(settings, defaults);
  if (settings.has("max_new_tokens")) defaults.max_new_tokens = defaults.chat_tokens;
}

void apply_overrides(const std::string& json, GenerationDefaults& defaults) {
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
  apply_from_operator(overrides, defaults);
  for (const std::string& key : overrides.keys()) {
    if (std::ranges::count(kKnown, key) == 0)
      log::warning("--override-generation-config: {} has no effect", key);
  }
}

}  // namespace

int GenerationDefaults::reply_tokens(std::optional<int> max_tokens, int room) const {
  return std::min({max_tokens.value_or(chat_tokens.value_or(room)), room, max_new_tokens.value_or(room)});
}

GenerationDefaults read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                            const EngineOptions& options) {
  const std::optional<Config> own = read_if_present(folder / kFileName);
  GenerationDefaults defaults{.eos_tokens =
                                  (own && own->has("eos_token_id") ? *own : config).integers("eos_token_id")};
  if (options.generation_config == "auto") {
    if (own) apply_settings(*own, defaults);
  } else if (options.generation_config != "vllm") {
    const std::optional<Config> other =
        read_if_present(std::filesystem::path(options.generation_config) / kFileName);
    if (!other) {
      fail("--generation-config {}: expected auto, vllm or a folder that has {}", options.generation_config,
           kFileName);
    }
    apply_from_operator(*other, defaults);
  }
  if (options.override_generation_config) apply_overrides(*options.override_generation_config, defaults);
  return defaults;
}

}  // namespace moesaic
