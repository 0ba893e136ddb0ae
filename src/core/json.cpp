#include "core/json.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"

namespace moesaic {
namespace {

// Json keeps keys in a list, so parsing an object takes time quadratic in their number. Files are exempt: the
// operator chose them, and some tokenizer configurations list more added tokens than this.
constexpr std::size_t kMaxOrderedKeys = 4096;
constexpr std::size_t kAnyKeys = SIZE_MAX;

// The parser itself does not recurse, but copying and printing a value do. (Its callback could count too, but
// makes parsing quadratic in the length of an array of objects.)
void check_limits(std::string_view text, std::string_view origin, std::size_t max_keys) {
  std::array<std::size_t, kMaxJsonDepth + 1> keys{};  // of the value that is open at each depth
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail("{}: JSON is nested more than {} deep", origin, kMaxJsonDepth);
      keys[depth] = 0;
    } else if (c == ']' || c == '}') {
      depth = std::max(depth - 1, 0);
    } else if (c == ':' && ++keys[depth] > max_keys) {
      fail("{}: an object has more than {} keys", origin, max_keys);
    }
  }
}

template <typename Value>
Value parse(std::string_view text, std::string_view origin, std::size_t max_keys) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail("{}: the text is UTF-16; JSON must be saved as UTF-8", origin);
  }
  check_limits(text, origin, max_keys);
  try {
    return Value::parse(text);
  } catch (const nlohmann::json::exception& fault) {
    // Drop the library's error code, and its echo of the input, which may be long or not text.
    std::string_view reason = fault.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail("{}: invalid JSON: {:.200}", origin, reason.substr(0, reason.find("; last read")));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  return parse<Json>(text, origin, kMaxOrderedKeys);
}

SortedJson parse_sorted_json(std::string_view text, std::string_view origin) {
  return parse<SortedJson>(text, origin, kAnyKeys);
}

Json read_json(const std::filesystem::path& path) {
  return parse<Json>(read_file(path), path.string(), kAnyKeys);
}

SortedJson read_sorted_json(const std::filesystem::path& path) {
  return parse_sorted_json(read_file(path), path.string());
}

}  // namespace moesaic
