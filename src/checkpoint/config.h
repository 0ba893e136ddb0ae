#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace moesaic {

// A JSON object such as config.json. A null counts as absent. Every error names the file and the key.
class Config {
 public:
  static Config read(const std::filesystem::path& path);
  static Config parse(std::string_view text, std::string origin);

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool holds_text(std::string_view key) const;
  std::vector<std::string> keys() const;
  // The first of these keys that is present, or else the first.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  // Without a fallback, an absent key is an error.
  int count(std::string_view key, std::optional<int> fallback = {}) const;  // at least 1
  int integer(std::string_view key, std::optional<int> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // These take a list or a lone value, and are empty if the key is absent.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Config> object(std::string_view key) const;

  // Throws an Error with the key, its value and `reason`.
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

 private:
  Config(std::shared_ptr<const SortedJson> object, std::string origin, std::string key_prefix);
  const SortedJson* find(std::string_view key) const;
  template <typename T>
  T get(std::string_view key, std::optional<T> fallback) const;
  template <typename T>
  std::vector<T> list(std::string_view key) const;

  std::shared_ptr<const SortedJson> object_;
  std::string origin_;
  std::string key_prefix_;  // of a nested object, such as "rope_scaling."
};

}  // namespace moesaic
