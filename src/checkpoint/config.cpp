#include "checkpoint/config.h"

#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"

namespace moesaic {
namespace {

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

Config Config::read(const std::filesystem::path& path) { return parse(read_file(path), path.string()); }

Config Config::parse(std::string_view text, std::string origin) {
  auto object = std::make_shared<SortedJson>(parse_sorted_json(text, origin));
  if (!object->is_object()) fail("{}: expected a JSON object", origin);
  return {std::move(object), std::move(origin), ""};
}

const SortedJson* Config::find(std::string_view key) const {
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
  for (const std::string_view key : keys) {
    if (has(key)) return key;
  }
  return *keys.begin();
}

template <typename T>
T Config::get(std::string_view key, std::optional<T> fallback) const {
  const SortedJson* value = find(key);
  if (value == nullptr) {
    if (!fallback) fail("{}: {}{} is missing", origin_, key_prefix_, key);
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

std::vector<int> Config::integers(std::string_view key) const { return list<int>(key); }

std::vector<std::string> Config::texts(std::string_view key) const { return list<std::string>(key); }

std::optional<Config> Config::object(std::string_view key) const {
  const SortedJson* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) reject(key, "expected an object");
  return Config({object_, value}, origin_, fmt::format("{}{}.", key_prefix_, key));
}

void Config::reject(std::string_view key, std::string_view reason) const {
  const SortedJson* value = find(key);
  fail("{}: {}{} is {:.120}: {}", origin_, key_prefix_, key, value != nullptr ? value->dump() : "absent",
       reason);
}

}  // namespace moesaic
