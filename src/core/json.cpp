#include "core/json.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/io/files.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

// Json keeps keys in a list, so looking each one up takes time quadratic in their number. Files are exempt:
// the operator chose them, and some tokenizer configurations list more added tokens than this.
constexpr std::size_t kMaxOrderedKeys = 4096;
constexpr std::size_t kAnyKeys = SIZE_MAX;

// A value takes 16 bytes, in a vector that doubles. A string or a container has a block of its own as well.
constexpr std::size_t kValueBytes = 32;
constexpr std::size_t kBlockBytes = 64;
// The lexer holds a string both raw and unescaped, in buffers that double.
constexpr std::size_t kLexerCopies = 4;

// This pass comes before the library's parser, so that a request's memory is known before any is allocated.
// It limits the depth too: the parser does not recurse, but copying and printing a value do. (The parser's
// callback could count levels, but makes parsing quadratic in the length of an array of objects.)
JsonFootprint check_limits(std::string_view text, std::string_view origin, std::size_t max_keys) {
  std::array<std::size_t, kMaxJsonDepth + 1> keys{};  // This counts the keys of the open value at each depth.
  int depth = 0;
  bool in_string = false;
  std::size_t value_bytes = 0;
  std::size_t run_start = 0;  // A run is the text since the last quote, which the lexer may hold at once.
  std::size_t longest_run = 0;
  const auto end_run = [&](std::size_t end) {
    if (in_string) value_bytes += kBlockBytes + end - run_start;
    longest_run = std::max(longest_run, end - std::exchange(run_start, end));
  };
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      end_run(i);
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail("{}: JSON is nested more than {} deep", origin, kMaxJsonDepth);
      keys[depth] = 0;
      value_bytes += kBlockBytes;
    } else if (c == ']' || c == '}') {
      depth = std::max(depth - 1, 0);
    } else if (c == ',') {
      value_bytes += kValueBytes;
    } else if (c == ':' && ++keys[depth] > max_keys) {
      fail("{}: an object has more than {} keys", origin, max_keys);
    }
  }
  end_run(text.size());
  return {value_bytes, kLexerCopies * longest_run};
}

// Makes each object once all its members are known. The library's own builder adds them one by one, and an
// ordered object copies all that it holds whenever it grows: minutes of work for some nested megabytes.
class OrderedBuilder final : public nlohmann::json_sax<Json> {
 public:
  static Json build(std::string_view text) {
    OrderedBuilder builder;
    Json::sax_parse(text, &builder);
    return std::move(builder.open_.front().values.front());
  }

  ~OrderedBuilder() override {
    for (Container& container : open_) std::ranges::for_each(container.values, dismantle);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t&) override { return false; }  // JSON text has no binary values.

  bool start_array(std::size_t) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool start_object(std::size_t) override { return open(); }
  bool key(std::string& name) override {
    open_.back().keys.push_back(name);
    return true;
  }
  // A repeated key keeps its first place and its last value.
  bool end_object() override {
    auto [keys, values] = close();
    Json::object_t members;
    members.reserve(keys.size());
    std::map<std::string_view, Json*> places;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Json*& place = places[keys[i]];
      if (!place) place = &members.emplace_back(keys[i], nullptr).second;
      *place = std::move(values[i]);
    }
    return add(std::move(members));
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& fault) override { throw fault; }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    open_.emplace_back();
    return true;
  }
  Container close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }
  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  std::vector<Container> open_{1};  // The first container receives the root.
};

template <typename Value>
Value parse(std::string_view text, std::string_view origin, std::size_t max_keys) {
  if (utf8::has_utf16_mark(text)) {
    fail("{}: the text is UTF-16; JSON must be saved as UTF-8", origin);
  }
  check_limits(text, origin, max_keys);
  try {
    if constexpr (std::is_same_v<Value, Json>) {
      return OrderedBuilder::build(text);
    } else {
      return Value::parse(text);
    }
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

std::string read_json_text(const std::filesystem::path& path) {
  std::string file = read_text_file(path);
  if (file.find("Infinity") == file.npos && file.find("NaN") == file.npos) return file;
  std::string text;
  std::size_t copied = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < file.size(); ++i) {
    if (file[i] == '"') in_string = !in_string;
    if (in_string) {
      if (file[i] == '\\') ++i;
      continue;
    }
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (!std::string_view(file).substr(i).starts_with(word)) continue;
      text.append(file, copied, i - copied).append(fmt::format(R"({{"__float__": "{}"}})", word));
      copied = i + word.size();
      i = copied - 1;
      break;
    }
  }
  text.append(file, copied);
  return text;
}

Json read_json(const std::filesystem::path& path) {
  return parse<Json>(read_json_text(path), path.string(), kAnyKeys);
}

SortedJson read_sorted_json(const std::filesystem::path& path) {
  return parse_sorted_json(read_json_text(path), path.string());
}

JsonFootprint json_footprint(std::string_view text, std::string_view origin) {
  return check_limits(text, origin, kMaxOrderedKeys);
}

void dismantle(Json& value) noexcept {
  if (!value.is_structured()) return;
  for (Json& element : value) dismantle(element);
  value.clear();
}

std::string to_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace moesaic
