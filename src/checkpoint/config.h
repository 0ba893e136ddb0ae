#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/diagnostics.h"
#include "core/json_view.h"

namespace moesaic {

// Reads the settings in a file such as config.json, by key and with defaults, after --hf-overrides. A null
// counts as absent. Every error names the file and the key. A multimodal model keeps its language model's
// settings in `text_config`, and they are found as if they were at the top.
class Config {
 public:
  static Config read(const std::filesystem::path& path) { return Config(JsonView::read(path)); }
  static Config parse(std::string_view text, std::string origin);
  // Returns the config.json of a model's folder. A file stands for itself.
  static std::filesystem::path file_of(const std::filesystem::path& model);
  // Reads the config of `model`, which is a checkpoint's folder or a lone config file. Each key of
  // `overrides`, the JSON object of --hf-overrides, replaces the file's. As in vLLM, an object within the
  // flag's `text_config` is merged with the file's instead.
  static Config of_model(const std::filesystem::path& model, const std::optional<std::string>& overrides);

  // Returns a config that takes a key from `json`, an object, if the file does not have it even as a null.
  // Earlier defaults take precedence.
  Config with_defaults(std::string_view json) const;
  // Returns a config whose refusals go to `diagnostics`, as do those of the objects in it.
  Config with_diagnostics(Diagnostics diagnostics) const;
  // Refuses each key of `json`, an object, that is present here with another value. If reading goes on, the
  // key has the allowed value.
  void allow_only(std::string_view json) const;

  bool has(std::string_view key) const { return static_cast<bool>(at(key)); }
  bool holds_text(std::string_view key) const { return at(key).is_string(); }
  bool is_overridden(std::string_view key) const;
  std::vector<std::string> keys() const;  // of the object as it is stored
  // Returns the first of these keys that is overridden, or else the first that is present, or else the first.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  // Without a fallback, an absent key is an error.
  int count(std::string_view key, std::optional<int> fallback = {}) const;  // at least 1
  int integer(std::string_view key, std::optional<int> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // Returns the text in lower case, for a name that may be written in any case.
  std::string keyword(std::string_view key, std::optional<std::string> fallback = {}) const;
  // These take a list or a lone value, and are empty if the key is absent.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Config> object(std::string_view key) const;

  // Throws an Error with the key, its value and `reason`.
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;
  // Gives the same fault to the diagnostics, so this returns if they collect faults. It is for a setting that
  // the rest of the model can be read without.
  void diagnose(std::string_view key, std::string_view reason) const;
  // Call this before reading `key`, which counts only if `winner` is absent. It refuses an
  // override that would change `key` in vain.
  void refuse_shadowed_override(std::string_view key, std::string_view winner) const;
  // Call this when a model has been read. It refuses an override that nothing asked for.
  void refuse_unread_overrides() const;

 private:
  struct Overrides;
  struct Refusals {
    Diagnostics diagnostics;
    std::map<std::string, JsonView> allowed_values;  // of the keys that allow_only() refused, by dotted path
  };

  explicit Config(JsonView object, std::shared_ptr<Overrides> overrides = {})
      : object_(std::move(object)), overrides_(std::move(overrides)) {}

  // Returns the key's value. If the key is overridden, this notes that it has been asked for.
  JsonView at(std::string_view key) const;
  JsonView stored_at(std::string_view key) const;
  Diagnostics diagnostics() const { return refusals_ ? refusals_->diagnostics : Diagnostics(); }

  JsonView object_;
  std::shared_ptr<Overrides> overrides_;  // null if there are none
  std::vector<JsonView> defaults_;
  std::shared_ptr<Refusals> refusals_;  // null if a refusal is thrown
};

}  // namespace moesaic
