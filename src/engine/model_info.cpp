#include "engine/model_info.h"

#include <algorithm>

#include "core/log.h"

namespace moesaic {

ModelInfo read_generation_defaults(const std::filesystem::path& folder, const Config& config) {
  ModelInfo info{.eos_tokens = config.integers("eos_token_id")};
  const std::filesystem::path path = folder / "generation_config.json";
  if (!std::filesystem::exists(path)) return info;

  const Config defaults = Config::read(path);
  const auto number = [&](const char* key, double fallback, bool (*valid)(double), const char* range) {
    const double value = defaults.number(key, fallback);
    if (!valid(value)) defaults.reject(key, range);
    return static_cast<float>(value);
  };
  if (defaults.has("eos_token_id")) info.eos_tokens = defaults.integers("eos_token_id");
  if (defaults.has("max_new_tokens")) info.default_max_tokens = defaults.count("max_new_tokens");
  info.default_sampling = {
      .temperature = number(
          "temperature", 1, [](double t) { return t >= 0; }, "expected at least 0"),
      .min_p = number(
          "min_p", 0, [](double p) { return p >= 0 && p <= 1; }, "expected 0 to 1"),
      .top_k = std::max(0, defaults.integer("top_k", 0)),
      .top_p = number(
          "top_p", 1, [](double p) { return p > 0 && p <= 1; }, "expected above 0, and at most 1"),
  };
  if (defaults.number("repetition_penalty", 1) != 1) {
    log::warning("{}: repetition_penalty has no effect: penalties are not supported", path.string());
  }
  return info;
}

}  // namespace moesaic
