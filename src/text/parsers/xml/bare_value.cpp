#include "text/parsers/xml/bare_value.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/text.h"
#include "text/parsers/scanning.h"

namespace moesaic {
namespace {

using namespace scanning;
using namespace json_types;

// An array or object streams once it is this long. A shorter one that is malformed can still become a string.
constexpr std::size_t kHeldContainerBytes = 64;
// A longer value is not taken for one of the constants that tell a schema's alternatives apart.
constexpr std::size_t kMaxConstantBytes = 256;

// Respells what Python's int() and float() take beyond JSON: +5, 007, .5 and 5.
std::string respelled_number(std::string_view text) {
  std::string number = take_prefix(text, "-") ? "-" : "";
  if (number.empty()) take_prefix(text, "+");
  if (text.find_first_of("0123456789") == std::string_view::npos) return {};
  take_suffix(text, ".");
  while (text.size() > 1 && text[0] == '0' && text[1] != '.') text.remove_prefix(1);
  if (text.starts_with('.')) number += '0';
  return number += text;
}

// Returns the JSON for a scalar that the schema needs and the model has misspelled, or an empty string.
std::string misspelled_scalar(std::string_view text, JsonTypes allowed) {
  std::string word(text);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == "true" || word == "false" || word == "null") return word;
  if ((allowed & kNumber) == 0) return {};

  JsonCopier copier;
  std::string json;
  const auto is_copied = [&](char c) { return copier.push(c, json); };
  const bool is_json = std::ranges::all_of(respelled_number(text), is_copied) && copier.finish(json);
  return is_json && (type_of(json) & kNumber) != 0 ? json : "";
}

}  // namespace

BareValue::BareValue(ParameterTypes& types, ParameterKey key, JsonTypes allowed)
    : types_(types), key_(std::move(key)), allowed_(allowed) {}

bool BareValue::push(char next, std::string& out) {
  if (reading_ == Reading::Undecided || text_.size() <= kMaxConstantBytes) text_ += next;
  if (reading_ == Reading::String) {
    append_json_escaped(next, out);
    return true;
  }
  is_json_ = is_json_ && (copier_.push(next, json_) || (copier_.done() && is_space(next)));
  if (reading_ == Reading::Undecided) decide(out);
  if (reading_ != Reading::Container) return true;
  out += std::exchange(json_, {});
  return is_json_;
}

void BareValue::decide(std::string& out) {
  const JsonTypes container = json_.starts_with('{') ? kObject : json_.starts_with('[') ? kArray : 0;
  if (!may_be(kString)) {
    if (is_json_ && may_be(container) && text_.size() > kHeldContainerBytes) reading_ = Reading::Container;
  } else if (allowed_ == kString || !is_json_ || json_.starts_with('"') ||
             (container && !may_be(container))) {
    begin_string(out);
  }
}

void BareValue::begin_string(std::string& out) {
  reading_ = Reading::String;
  out += '"';
  for (const char c : text_) append_json_escaped(c, out);
}

bool BareValue::finish(std::string& out) {
  if (reading_ == Reading::Container) return copier_.done();
  if (reading_ == Reading::Undecided) {
    if (const std::string json = other_reading(); !json.empty()) {
      out += json;
      return true;
    }
    begin_string(out);
  }
  out += '"';
  if (text_.size() <= kMaxConstantBytes) types_.note_string(key_, text_);
  return true;
}

std::string BareValue::other_reading() {
  const std::string_view text = trim(text_);
  is_json_ = is_json_ && copier_.finish(json_);
  if (may_be(kString)) {
    // The text may be meant as it stands, so nothing is repaired but the booleans that chat templates print.
    const bool is_exact = is_json_ && (json_ == text || type_of(json_) == kBoolean);
    return is_exact && may_be(type_of(json_)) && types_.allows(key_, json_) ? json_ : "";
  }
  if (may_be(kBoolean) && !may_be(kNumber) && (text == "0" || text == "1"))
    return text == "1" ? "true" : "false";
  return is_json_ ? json_ : misspelled_scalar(text, allowed_);
}

}  // namespace moesaic
