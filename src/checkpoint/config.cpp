#include "checkpoint/config.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr std::string_view kOverridesFlag = "--hf-overrides";

// Keys that no forward pass depends on.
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

// Each returns what the value should have been, or null after storing it.
const char* convert(const SortedJson& value, double& result) {
  if (!value.is_number()) return "expected a number";
  result = value.get<double>();
  return nullptr;
}

const char* convert(const SortedJson& value, int& result) {
  double number = 0;
  if (convert(value, number) != nullptr || number != std::floor(number)) return "expected an integer";
  if (std::abs(number) > INT_MAX) return "the number is too large";
  result = static_cast<int>(number);
  return nullptr;
}

const char* convert(const SortedJson& value, bool& result) {
  if (!value.is_boolean()) return "expected true or false";
  result = value.get<bool>();
  return nullptr;
}

const char* convert(const SortedJson& value, std::string& result) {
  if (!value.is_string()) return "expected a string";
  result = value.get<std::string>();
  return nullptr;
}

}  // namespace

Config::Config(std::shared_ptr<const SortedJson> object, std::string origin, std::string key_prefix)
    : object_(std::move(object)), origin_(std::move(origin)), key_prefix_(std::move(key_prefix)) {}

Config Config::read(const std::filesystem::path& path) { return parse(read_json_text(path), path.string()); }

Config Config::parse(std::string_view text, std::string origin) {
  auto object = std::make_shared<SortedJson>(parse_sorted_json(text, origin));
  if (!object->is_object()) fail("{}: expected a JSON object", origin);
  return {std::move(object), std::move(origin), ""};
}

Config Config::of_model(const std::filesystem::path& folder, const std::optional<std::string>& overrides) {
  Config config = read(folder / "config.json");
  if (!overrides) return config;
  const Config changes = parse(*overrides, std::string(kOverridesFlag));
  auto merged = std::make_shared<SortedJson>(*config.object_);
  lift_rope_theta(*merged);
  config.overrides_ = std::make_shared<Overrides>();
  for (const auto& [key, value] : changes.object_->get_ref<const SortedJson::object_t&>()) {
    if (std::ranges::count(kIdleKeys, key) > 0) {
      log::info("{}: {} has no effect", kOverridesFlag, key);
      continue;
    }
    // The end tokens are asked for apart from the model.
    const bool settled = (*merged)[key] == value || key == "eos_token_id";
    config.overrides_->emplace(key, settled);
    (*merged)[key] = value;
    if (!key.starts_with("rope_") || !value.is_object()) continue;
    for (const auto& setting : value.items()) config.overrides_->emplace(key + '.' + setting.key(), settled);
  }
  config.object_ = std::move(merged);
  return config;
}

bool Config::is_overridden(std::string_view key) const {
  return overrides_ && overrides_->contains(std::string(key_prefix_).append(key));
}

std::string_view Config::origin_of(std::string_view key) const {
  return is_overridden(key) ? kOverridesFlag : std::string_view(origin_);
}

void Config::refuse_unread_overrides() const {
  if (!overrides_) return;
  for (const auto& [key, asked_for] : *overrides_) {
    if (!asked_for) fail("{}: {} is not implemented for this model", kOverridesFlag, key);
  }
}

const SortedJson* Config::find(std::string_view key) const {
  if (is_overridden(key)) overrides_->at(std::string(key_prefix_).append(key)) = true;
  const auto entry = object_->find(key);
  return entry == object_->end() || entry->is_null() ? nullptr : &*entry;
}

bool Config::holds_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : object_->get_ref<const SortedJson::object_t&>()) {
    if (!value.is_null()) names.push_back(name);
  }
  return names;
}

std::string_view Config::spelling(std::initializer_list<std::string_view> keys) const {
  std::string_view best = *keys.begin();
  const auto rank = [&](std::string_view key) { return std::pair(is_overridden(key), has(key)); };
  for (const std::string_view key : keys) {
    if (rank(key) > rank(best)) best = key;
  }
  return best;
}

template <typename T>
T Config::get(std::string_view key, std::optional<T> fallback) const {
  const SortedJson* value = find(key);
  if (value == nullptr) {
    if (!fallback) fail("{}: {}{} is missing", origin_of(key), key_prefix_, key);
    return *fallback;
  }
  T result{};
  if (const char* fault = convert(*value, result)) reject(key, fault);
  return result;
}

template <typename T>
std::vector<T> Config::list(std::string_view key) const {
  std::vector<T> results;
  if (const SortedJson* values = find(key)) {
    for (const SortedJson& value : *values) {  // a lone value iterates as itself
      if (const char* fault = convert(value, results.emplace_back())) reject(key, fault);
    }
  }
  return results;
}

int Config::count(std::string_view key, std::optional<int> fallback) const {
  // Above the sizes of any real model, and far enough from overflow for small multiples.
  constexpr int kLargest = 1 << 24;
  const int value = integer(key, fallback);
  if (value < 1 || value > kLargest) reject(key, fmt::format("expected 1 to {}", kLargest));
  return value;
}

int Config::integer(std::string_view key, std::optional<int> fallback) const { return get(key, fallback); }

double Config::number(std::string_view key, std::optional<double> fallback) const {
  return get(key, fallback);
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) reject(key, "expected a number above 0");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const { return get<bool>(key, fallback); }

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  return get(key, std::move(fallback));
}

std::string Config::keyword(std::string_view key, std::optional<std::string> fallback) const {
  std::string word = text(key, std::move(fallback));
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

std::vector<int> Config::integers(std::string_view key) const { return list<int>(key); }

std::vector<std::string> Config::texts(std::string_view key) const { return list<std::string>(key); }

std::optional<Config> Config::object(std::string_view key) const {
  const SortedJson* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) reject(key, "expected an object");
  Config nested({object_, value}, std::string(origin_of(key)), fmt::format("{}{}.", key_prefix_, key));
  nested.overrides_ = overrides_;
  return nested;
}

void Config::reject(std::string_view key, std::string_view reason) const {
  const SortedJson* value = find(key);
  fail("{}: {}{} is {:.120}: {}", origin_of(key), key_prefix_, key,
       value != nullptr ? value->dump() : "absent", reason);
}

}  // namespace moesaic
