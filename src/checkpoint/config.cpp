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

// No forward pass depends on these keys.
constexpr std::array<std::string_view, 11> kIdleKeys{
    "_name_or_path", "attention_dropout",    "auto_map",     "bos_token_id",         "initializer_range",
    "max_model_len", "output_router_logits", "pad_token_id", "router_aux_loss_coef", "transformers_version",
    "use_cache"};

// transformers 5 keeps the base among the scaling's settings, where overriding either would upset the other.
void lift_rope_theta(SortedJson& config) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!config.contains(key) || !config[key].contains("rope_theta")) continue;
    config["rope_theta"] = config[key]["rope_theta"];
    config[key].erase("rope_theta");
  }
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

Config Config::of_model(const std::filesystem::path& folder, const std::optional<std::string>& overrides) {
  const std::filesystem::path file = folder / "config.json";
  Config stored = read(file);
  if (!overrides) return stored;

  const auto changes = std::make_shared<Overrides>(Overrides{parse(*overrides, kOverridesFlag).object_});
  SortedJson merged(stored.object_.json());
  lift_rope_theta(merged);
  for (const std::string& key : changes->values.keys()) {
    if (std::ranges::count(kIdleKeys, key) > 0) {
      log::info("{}: {} has no effect", kOverridesFlag, key);
      continue;
    }
    const JsonView change = changes->values[key];
    const SortedJson value(change.json());
    // The end tokens are asked for apart from the model.
    const bool settled = merged[key] == value || key == "eos_token_id";
    changes->asked_for.emplace(key, settled);
    merged[key] = value;
    if (!key.starts_with("rope_") || !change.is_object()) continue;
    for (const std::string& inner : change.keys()) changes->asked_for.emplace(change[inner].path(), settled);
  }
  return Config(JsonView::strict(merged, file.string()), changes);
}

bool Config::is_overridden(std::string_view key) const {
  return overrides_ && overrides_->asked_for.contains(object_[key].path());
}

JsonView Config::at(std::string_view key) const {
  if (!is_overridden(key)) return object_[key];
  // An overridden key's object is a view of the flag's values already.
  JsonView place = (object_.path().empty() ? overrides_->values : object_)[key];
  overrides_->asked_for[place.path()] = true;
  return place;
}

void Config::refuse_unread_overrides() const {
  if (!overrides_) return;
  for (const auto& [key, asked_for] : overrides_->asked_for) {
    if (!asked_for) fail("{}: {} is not implemented for this model", kOverridesFlag, key);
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
  return Config(std::move(place), overrides_);
}

void Config::reject(std::string_view key, std::string_view reason) const { at(key).reject(reason); }

}  // namespace moesaic
