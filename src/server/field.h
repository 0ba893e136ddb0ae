#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "core/token.h"

namespace moesaic {

// A place in a user's JSON, read with vLLM's lax typing: "64" and 64.0 are 64, and "true" and 1 are true.
// Null counts as absent, for which the optional getters give nothing. Any other mismatch throws a 400
// ApiError that names the place.
class Field {
 public:
  // The root, which must be an object. Syntax errors open with `origin`. Its memory is charged to the
  // thread's account.
  static Field parse(std::string_view text, std::string_view origin);

  explicit operator bool() const;
  bool is_boolean() const;
  bool is_string() const;
  bool is_array() const;

  // Anything in an absent object or array is absent.
  Field operator[](std::string_view key) const;
  std::vector<std::string> keys() const;
  Field at(std::size_t index) const;
  std::size_t size() const;

  std::optional<bool> boolean() const;
  std::optional<int> integer(int min, int max = std::numeric_limits<int>::max()) const;
  // Any signed or unsigned 64-bit integer, in two's complement.
  std::optional<std::uint64_t> bits() const;
  std::optional<double> number(double min, double max) const;
  std::optional<std::string> string() const;
  std::vector<TokenId> token_ids(int vocabulary_size) const;

  // Whether this equals an element of `json_array`, laxly for numbers and booleans.
  bool is_one_of(std::string_view json_array) const;
  const Json& json() const { return *value_; }
  std::string text() const;  // as JSON
  // This is about the memory that the whole of the JSON takes.
  std::size_t root_bytes() const { return root_bytes_; }
  const std::string& path() const { return path_; }

  const Field& required() const;
  // `problem` completes a sentence that begins with this field's path.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string path, std::size_t root_bytes)
      : value_(std::move(value)), path_(std::move(path)), root_bytes_(root_bytes) {}

  Field child(const Json* value, std::string path) const;

  std::shared_ptr<const Json> value_;  // shares ownership of the root
  std::string path_;                   // such as messages[0].role
  std::size_t root_bytes_;
};

// The request's own field in a path: `messages` for messages[0].role.
std::string top_level_field(std::string_view path);

}  // namespace moesaic
