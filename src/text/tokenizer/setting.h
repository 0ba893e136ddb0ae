#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"
#include "core/token.h"

namespace moesaic {

// A value in one of the tokenizer's JSON files that knows where it stands. Reading it as the wrong type
// throws an Error that names the file and the key. A missing value and null are the same.
class Setting {
 public:
  Setting(std::shared_ptr<const SortedJson> root, std::string file);
  // Missing if there is no such file.
  static Setting read_optional(const std::filesystem::path& path);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;

  Setting operator[](std::string_view key) const;
  // These are empty for a missing value.
  std::vector<Setting> items() const;
  std::vector<std::pair<std::string, Setting>> members() const;
  // The components of a pipeline stage, with each {"type": "Sequence", `list_key`: [...]} opened up.
  std::vector<Setting> steps(std::string_view list_key) const;

  const std::string& text() const;
  // A string of exactly one character.
  const std::string& character() const;
  bool flag_or(bool fallback) const;
  double number_or(double fallback) const;
  TokenId token_id() const;

  // Such as "folder/tokenizer.json: decoder.decoders[1].type".
  std::string where() const;
  [[noreturn]] void refuse(std::string_view reason) const;
  // Refuses a string by name.
  [[noreturn]] void unsupported() const;

 private:
  Setting child(const SortedJson* value, std::string key) const;

  std::shared_ptr<const SortedJson> root_;
  const SortedJson* value_;
  std::string file_;
  std::string key_;
};

// Tables are indexed by id, so one wild id must not size them. The largest real vocabularies have 2^18
// tokens.
inline constexpr TokenId kMaxTokenId = (1 << 22) - 1;

}  // namespace moesaic
