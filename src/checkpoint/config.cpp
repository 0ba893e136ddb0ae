#include "checkpoint/config.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr const char* kOverridesFlag = "--hf-overrides";
constexpr const char* kTextConfig = "text_config";

// No forward pass depends on these keys.
constexpr std::array<std::string_view, 11> kIdleKeys{
    "_name_or_path", "attention_dropout",    "auto_map",     "bos_token_id",         "initializer_range",
    "max_model_len", "output_router_logits", "pad_token_id", "router_aux_loss_coef", "transformers_version",
    "use_cache"};

// These keys describe the whole model, so the top level's value counts even if `text_config` has another.
constexpr std::array<std::string_view, 4> kOuterKeys{"compression_config", "eos_token_id",
                                                     "quantization_config", "tie_word_embeddings"};

SortedJson& text_settings(SortedJson& config) {
  return config.contains(kTextConfig) && config[kTextConfig].is_object() ? config[kTextConfig] : config;
}

// transformers 5 keeps the base and the rotated fraction among the scaling's settings, where overriding one
// would upset the others.
void lift_rope_settings(SortedJson& config) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    for (const char* setting : {"rope_theta", "partial_rotary_factor"}) {
      if (!config.contains(key) || !config[key].contains(setting)) continue;
      config[setting] = config[key][setting];
      config[key].erase(setting);
    }
  }
}

// Moves the keys of the flag's `text_config` to its top level, and returns their names.
std::vector<std::string> flatten(SortedJson& changes) {
  const JsonView nested = JsonView::strict(changes, kOverridesFlag)[kTextConfig];
  std::vector<std::string> keys = nested.keys();
  changes.erase(kTextConfig);
  for (const std::string& key : keys) changes[key] = SortedJson(nested[key].json());
  return keys;
}

// Returns the value that was read at `place`, or else the fallback. Lacking both is an error.
template <typename T>
T value_or(const JsonView& place, std::optional<T> value, std::optional<T> fallback) {
  if (!fallback) place.required();
  return value ? std::move(*value) : std::move(*fallback);
}

// A lone value counts as a list of one, and an empty object as an empty list.
std::vector<JsonView> items_of(const JsonView& place) {
  if (place.is_object() && place.keys().empty()) return {};
  return place && !place.is_array() ? std::vector{place} : place.items();
}

}  // namespace

struct Config::Overrides {
  JsonView values;                        // Errors about these name the flag, not the file.
  std::map<std::string, bool> asked_for;  // by dotted path
};

Config Config::parse(std::string_view text, std::string origin) {
  const SortedJson root = parse_sorted_json(text, origin);
  return Config(JsonView::strict(root, std::move(origin)));
}

std::filesystem::path Config::file_of(const std::filesystem::path& model) {
  return std::filesystem::is_regular_file(model) ? model : model / "config.json";
}

Config Config::of_model(const std::filesystem::path& model, const std::optional<std::string>& overrides) {
  const std::filesystem::path file = file_of(model);
  Config stored = read(file);
  if (!overrides) return stored;

  SortedJson lifted(stored.object_.json());
  lift_rope_settings(text_settings(lifted));
  Config config(JsonView::strict(lifted, file.string()));

  SortedJson values = parse_sorted_json(*overrides, kOverridesFlag);
  const std::vector<std::string> nested_keys = flatten(values);
  const JsonView changes = JsonView::strict(values, kOverridesFlag);
  std::map<std::string, bool> asked_for;
  for (const std::string& key : changes.keys()) {
    if (std::ranges::count(kIdleKeys, key) > 0) {
      log::info("{}: {} has no effect", kOverridesFlag, key);
      continue;
    }
    const JsonView change = changes[key];
    SortedJson original(config.stored_at(key).json());
    // The end tokens are asked for apart from the model.
    const bool settled = original == values[key] || key == "eos_token_id";
    asked_for.emplace(key, settled);
    if (!change.is_object()) continue;
    if (key.starts_with("rope_")) {
      for (const std::string& inner : change.keys()) asked_for.emplace(change[inner].path(), settled);
    }
    if (original.is_object() && std::ranges::count(nested_keys, key) > 0) {
      original.update(values[key], /*merge_objects=*/true);
      values[key] = std::move(original);
    }
  }
  JsonView merged = JsonView::strict(values, kOverridesFlag);
  config.overrides_ = std::make_shared<Overrides>(Overrides{std::move(merged), std::move(asked_for)});
  return config;
}

Config Config::with_defaults(std::string_view json) const {
  Config config = *this;
  config.defaults_.push_back(parse(json, "the model's defaults").object_);
  return config;
}

Config Config::with_diagnostics(Diagnostics diagnostics) const {
  Config config = *this;
  if (diagnostics.collects()) config.refusals_ = std::make_shared<Refusals>(Refusals{std::move(diagnostics)});
  return config;
}

void Config::allow_only(std::string_view json) const {
  const JsonView allowed = parse(json, "the model's fixed settings").object_;
  for (const std::string& key : allowed.keys()) {
    if (const JsonView place = at(key); !place || place.json() == allowed[key].json()) continue;
    diagnose(key, fmt::format("only {} is supported for this model", allowed[key].text()));
    refusals_->allowed_values.insert_or_assign(object_[key].path(), allowed[key]);
  }
}

JsonView Config::stored_at(std::string_view key) const {
  JsonView outer = object_[key];
  if (key == "architectures" || key == "model_type") return outer;
  const JsonView text = object_[kTextConfig];
  if (outer && (!text[key] || std::ranges::count(kOuterKeys, key) > 0)) return outer;
  const JsonView& owner = text ? text : object_;
  for (const JsonView& defaults : defaults_) {
    if (defaults[key] && !owner.json().contains(key)) return defaults[key];
  }
  return owner[key];
}

bool Config::is_overridden(std::string_view key) const {
  return overrides_ && overrides_->asked_for.contains(object_[key].path());
}

JsonView Config::at(std::string_view key) const {
  if (refusals_ && !refusals_->allowed_values.empty()) {
    const auto allowed = refusals_->allowed_values.find(object_[key].path());
    if (allowed != refusals_->allowed_values.end()) return allowed->second;
  }
  if (!is_overridden(key)) return stored_at(key);
  // An overridden key's object is a view of the flag's values already.
  JsonView place = (object_.path().empty() ? overrides_->values : object_)[key];
  overrides_->asked_for[place.path()] = true;
  return place;
}

void Config::refuse_shadowed_override(std::string_view key, std::string_view winner) const {
  if (!is_overridden(key) || overrides_->asked_for.at(object_[key].path())) return;
  if (has(key) && has(winner))
    diagnose(key, fmt::format("it has no effect beside {0}; override {0} too, with null", winner));
}

void Config::refuse_unread_overrides() const {
  if (!overrides_) return;
  for (const auto& entry : overrides_->asked_for) {
    if (entry.second) continue;
    diagnostics().attempt(
        [&] { fail("{}: {} is not implemented for this model", kOverridesFlag, entry.first); });
  }
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys = object_.keys();
  std::erase_if(keys, [&](const std::string& key) { return !object_[key]; });
  return keys;
}

std::string_view Config::spelling(std::initializer_list<std::string_view> keys) const {
  std::string_view best = *keys.begin();
  const auto rank = [&](std::string_view key) { return std::pair(is_overridden(key), has(key)); };
  for (const std::string_view key : keys) {
    if (rank(key) > rank(best)) best = key;
  }
  return best;
}

int Config::count(std::string_view key, std::optional<int> fallback) const {
  // This is above the sizes of any real model, and far enough from overflow for small multiples.
  constexpr int kMaxSize = 1 << 24;
  const int value = integer(key, fallback);
  if (value < 1 || value > kMaxSize) reject(key, fmt::format("expected 1 to {}", kMaxSize));
  return value;
}

int Config::integer(std::string_view key, std::optional<int> fallback) const {
  const JsonView place = at(key);
  return value_or(place, place.integer(-INT_MAX), fallback);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const JsonView place = at(key);
  return value_or(place, place.number(), fallback);
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) reject(key, "expected a number above 0");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const { return at(key).boolean().value_or(fallback); }

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  const JsonView place = at(key);
  return value_or(place, place.string(), std::move(fallback));
}

std::string Config::keyword(std::string_view key, std::optional<std::string> fallback) const {
  std::string word = text(key, std::move(fallback));
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

std::vector<int> Config::integers(std::string_view key) const {
  std::vector<int> values;
  for (const JsonView& item : items_of(at(key))) values.push_back(*item.required().integer(-INT_MAX));
  return values;
}

std::vector<std::string> Config::texts(std::string_view key) const {
  std::vector<std::string> values;
  for (const JsonView& item : items_of(at(key))) values.push_back(item.required_string());
  return values;
}

std::optional<Config> Config::object(std::string_view key) const {
  JsonView place = at(key);
  if (!place) return std::nullopt;
  if (!place.is_object()) place.reject("expected an object");
  Config inner(std::move(place), overrides_);
  inner.refusals_ = refusals_;
  return inner;
}

void Config::reject(std::string_view key, std::string_view reason) const { at(key).reject(reason); }

void Config::diagnose(std::string_view key, std::string_view reason) const {
  diagnostics().attempt([&] { reject(key, reason); });
}

}  // namespace moesaic
