#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

// This header only declares the JSON types. A source file that looks inside a value includes
// <nlohmann/json.hpp> itself.
namespace moesaic {

// Json keeps key order, as chat templates need. Finding a key is linear, so parse_json() limits their number.
using Json = nlohmann::ordered_json;
// SortedJson is for objects with many thousands of keys, such as tensor tables and vocabularies.
using SortedJson = nlohmann::json;

inline constexpr int kMaxJsonDepth = 128;

// These throw an Error that opens with `origin` or the path, for bad syntax and for nesting over the limit.
Json parse_json(std::string_view text, std::string_view origin);
SortedJson parse_sorted_json(std::string_view text, std::string_view origin);
Json read_json(const std::filesystem::path& path);
SortedJson read_sorted_json(const std::filesystem::path& path);

// Returns a file's text as read_json() parses it. Python writes Infinity and NaN, which JSON lacks. Each
// becomes an object such as {"__float__": "NaN"}, as in transformers 5, so only a reader that wants that
// number fails.
std::string read_json_text(const std::filesystem::path& path);

// Estimates an upper bound on the memory that a parsed value takes, and on the extra memory that parsing
// needs.
struct JsonFootprint {
  std::size_t value_bytes = 0;
  std::size_t parser_bytes = 0;
};
// Throws what parse_json() would for text that is over its limits.
JsonFootprint json_footprint(std::string_view text, std::string_view origin);

// Empties `value` without allocating. The library's destructor allocates a list of the elements, and so ends
// the process if memory has run out.
void dismantle(Json& value) noexcept;

// Dismantles a value at the end of a scope.
class Dismantler {
 public:
  explicit Dismantler(Json& value) : value_(value) {}
  ~Dismantler() { dismantle(value_); }
  Dismantler(const Dismantler&) = delete;
  Dismantler& operator=(const Dismantler&) = delete;

 private:
  Json& value_;
};

// In the result, bytes that are not UTF-8 become U+FFFD. A negative `indent` gives one line.
std::string to_text(const Json& value, int indent = -1);

// `Result` is a parameter only because Json is incomplete here.
template <typename Value, typename Result = Json>
Result value_or_null(const std::optional<Value>& value) {
  return value ? Result(*value) : Result();
}

}  // namespace moesaic
