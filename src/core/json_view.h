#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/json.h"
#include "core/token.h"

namespace moesaic {

// A value in a JSON document is not what its reader can take.
class JsonError : public Error {
 public:
  JsonError(const std::string& message, std::string path) : Error(message), path_(std::move(path)) {}

  // The path is spelled like messages[0].role.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Returns the first key of a path: `messages` for messages[0].role.
std::string top_level_field(std::string_view path);

// A JsonView is a value in a JSON document that knows its own path, and keeps the document alive. Null counts
// as absent, and the optional getters then return nothing. Any other mismatch throws a JsonError. The root is
// an object.
//
//   - A lax view reads what a person or a client sent, with vLLM's typing: "64" is 64, and "true" and 1 are
//     true. Keys keep their order. An error reads: `top_k` must be an integer from 0 to 100
//   - A strict view reads a model's files. Keys are sorted, so an object may have very many. An error reads:
//     config.json: head_dim is "64": expected an integer from 1 to 100
class JsonView {
 public:
  // Makes a lax view, and charges its memory to the thread's account. Syntax errors open with `origin`.
  static JsonView parse(std::string_view text, std::string_view origin);
  // These make a strict view, whose errors open with the file's path or with `origin`.
  static JsonView read(const std::filesystem::path& file);
  static JsonView strict(const SortedJson& root, std::string origin);

  explicit operator bool() const;
  bool is_boolean() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // An absent object or array is empty, and anything in it is absent.
  JsonView operator[](std::string_view key) const;
  std::vector<std::string> keys() const;
  JsonView at(std::size_t index) const;
  std::size_t size() const;
  std::vector<JsonView> items() const;

  std::optional<bool> boolean() const;
  // A number such as 64.0 is an integer too.
  std::optional<int> integer(int min, int max = std::numeric_limits<int>::max()) const;
  // Reads any signed or unsigned 64-bit integer, in two's complement.
  std::optional<std::uint64_t> bits() const;
  std::optional<double> number(double min = std::numeric_limits<double>::lowest(),
                               double max = std::numeric_limits<double>::max()) const;
  std::optional<std::string> string() const;
  // The string lives as long as any view of the document.
  const std::string& required_string() const;
  std::vector<TokenId> token_ids(int vocabulary_size) const;

  // Returns whether the value equals an element of `json_array`.
  bool is_one_of(std::string_view json_array) const;
  const Json& json() const { return *value_; }
  // Returns the value as JSON text.
  std::string text() const;
  // Returns about how much memory the whole document of a lax view takes.
  std::size_t root_bytes() const;
  const std::string& path() const { return path_; }
  // Returns the origin and the path, as in "folder/tokenizer.json: decoder.decoders[1].type".
  std::string where() const;

  const JsonView& required() const;
  // In a lax view, `problem` completes a sentence whose subject is the path. In a strict view it follows the
  // path, the value and a colon.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  struct Document;

  JsonView(std::shared_ptr<const Document> document, const Json* value, std::string path);

  const Json* find(std::string_view key) const;
  [[noreturn]] void reject_type(std::string_view expected) const;

  std::shared_ptr<const Document> document_;
  const Json* value_;  // never a null pointer
  std::string path_;
};

}  // namespace moesaic
