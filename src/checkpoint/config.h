#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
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
  // The config.json in `folder`. Each key of `overrides`, the JSON object of --hf-overrides, replaces the
  // file's.
  static Config of_model(const std::filesystem::path& folder, const std::optional<std::string>& overrides);

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool holds_text(std::string_view key) const;
  std::vector<std::string> keys() const;
  // The first of these keys that is overridden, or else the first that is present, or else the first.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  // Without a fallback, an absent key is an error.
  int count(std::string_view key, std::optional<int> fallback = {}) const;  // at least 1
  int integer(std::string_view key, std::optional<int> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // The text in lower case, for a name that may be written in any case.
  std::string keyword(std::string_view key, std::optional<std::string> fallback = {}) const;
  // These take a list or a lone value, and are empty if the key is absent.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Config> object(std::string_view key) const;

  // Throws an Error with the key, its value and `reason`.
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;
  // For when a model has been read: throws an Error for an override that nothing asked for.
  void refuse_unread_overrides() const;

 private:
  // Whether each overridden key, by its dotted name, has been asked for.
  using Overrides = std::map<std::string, bool>;

  Config(std::shared_ptr<const SortedJson> object, std::string origin, std::string key_prefix);
  const SortedJson* find(std::string_view key) const;
  bool is_overridden(std::string_view key) const;
  std::string_view origin_of(std::string_view key) const;
  template <typename T>
  T get(std::string_view key, std::optional<T> fallback) const;
  template <typename T>
  std::vector<T> list(std::string_view key) const;

  std::shared_ptr<const SortedJson> object_;
  std::string origin_;
  std::string key_prefix_;                // of a nested object, such as "rope_scaling."
  std::shared_ptr<Overrides> overrides_;  // null if there are none
};

}  // namespace moesaic
