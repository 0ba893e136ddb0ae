#include "text/schema/matching/value_matcher.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/text.h"
#include "core/threads/work_guard.h"

namespace moesaic {
namespace {

constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>\n";
// A parser could take these markers for the end of a value, so no value may contain them.
constexpr std::string_view kXmlMarkers[] = {"</parameter>", kParameterOpen, "</function>", "</tool_call>"};
// Every token that could finish a marker or a name has one of these bytes.
constexpr std::string_view kMarkupBytes = "<=>";

bool push_all(JsonMatcher& json, std::string_view text) {
  return std::ranges::all_of(text, [&](char byte) { return json.push(byte); });
}

bool push_escaped(JsonMatcher& json, char byte) {
  if (!needs_json_escape(byte)) return json.push(byte);
  std::string escape;
  append_json_escaped(byte, escape);
  return push_all(json, escape);
}

// Returns false if the byte finishes a marker. No marker has a second "<".
bool follow_markers(std::string_view& started, char byte) {
  const std::string_view before = byte == '<' ? "" : started;
  started = {};
  for (const std::string_view marker : kXmlMarkers) {
    if (!marker.starts_with(before) || marker[before.size()] != byte) continue;
    started = marker.substr(0, before.size() + 1);
    return started != marker;
  }
  return true;
}

}  // namespace

ValueMatcher::ValueMatcher(const Schema& schema)
    : readings_{{JsonMatcher(schema), schema.options.is_xml ? Place::BetweenParameters : Place::Whole}} {
  if (schema.options.is_xml && !readings_[0].json.push('{')) readings_.clear();
}

bool ValueMatcher::push(char byte) {
  std::vector<Reading> forks;
  std::size_t kept = 0;
  for (Reading& reading : readings_) {
    if (!push(reading, byte, forks)) continue;
    if (&reading != &readings_[kept++]) readings_[kept - 1] = std::move(reading);
  }
  readings_.erase(readings_.begin() + kept, readings_.end());
  std::ranges::move(forks, std::back_inserter(readings_));

  // Once a parameter has closed, the first reading stands, as a parser prefers it.
  if (readings_.size() > 1 && readings_[0].place == Place::BetweenParameters && readings_[0].markup.empty())
    readings_.erase(readings_.begin() + 1, readings_.end());
  return !readings_.empty();
}

bool ValueMatcher::push(Reading& reading, char byte, std::vector<Reading>& forks) const {
  JsonMatcher& json = reading.json;
  if (!reading.markup.empty()) return std::exchange(reading.markup, reading.markup.substr(1))[0] == byte;
  switch (reading.place) {
    case Place::Whole: return json.push(byte);
    case Place::BetweenParameters:
      reading.expect(kParameterOpen.substr(1), Place::Name);
      return byte == '<' && push_all(json, std::exchange(reading.has_parameter, true) ? ",\"" : "\"");
    case Place::Name:
      if (byte != '>') return byte != '<' && byte != '\n' && push_escaped(json, byte);
      if (!push_all(json, "\":")) return false;
      reading.expect("\n", Place::OtherValue);
      if (Reading bare{json, Place::BareString, "\n", true}; bare.json.push('"'))
        forks.push_back(std::move(bare));
      return true;
    case Place::BareString:
      if (byte == '\n' && json.takes_plain_tokens()) {
        Reading closed{json, Place::BetweenParameters, kParameterClose, true};
        if (closed.json.push('"')) forks.push_back(std::move(closed));
      }
      return follow_markers(reading.marker, byte) && push_escaped(json, byte);
    case Place::OtherValue:
      if (json.depth() == 1 && byte == '\n') {
        reading.expect(kParameterClose, Place::BetweenParameters);
        return json.end_scalar();
      }
      if (json.depth() == 1 && std::string_view("\",} \t\r").find(byte) != std::string_view::npos)
        return false;
      return follow_markers(reading.marker, byte) && json.push(byte);
  }
  return false;
}

bool ValueMatcher::is_complete() const {
  return std::ranges::any_of(readings_, [](const Reading& reading) {
    if (reading.place == Place::Whole) return reading.json.is_complete();
    return reading.place == Place::BetweenParameters && reading.markup.empty() &&
           JsonMatcher(reading.json).push('}');
  });
}

std::size_t ValueMatcher::bytes() const {
  std::size_t bytes = 0;
  for (const Reading& reading : readings_) bytes += sizeof(reading) + reading.json.bytes();
  return bytes;
}

bool ValueMatcher::keep_to_mentioned() {
  bool may_differ = false;
  for (Reading& reading : readings_) may_differ |= reading.json.keep_to_mentioned();
  return may_differ;
}

bool ValueMatcher::looks_like(const ValueMatcher& other, std::size_t bytes) const {
  return std::ranges::equal(readings_, other.readings_, [&](const Reading& own, const Reading& others) {
    return own.markup == others.markup && own.marker == others.marker &&
           own.json.looks_like(others.json, bytes);
  });
}

std::vector<ValueMatcher> ValueMatcher::parts() const {
  std::vector<ValueMatcher> parts(readings_.size(), *this);
  for (std::size_t index = 0; index < parts.size(); ++index) parts[index].readings_ = {readings_[index]};
  return parts;
}

bool ValueMatcher::takes_plain_tokens() const {
  return readings_[0].markup.empty() && readings_[0].json.takes_plain_tokens();
}

void ValueMatcher::allow_plain(const TokenIndex& tokens, TokenMask& mask) const {
  TokenMask allowed(tokens.size());
  readings_[0].json.allow_plain(tokens, allowed);
  for (const char markup : readings_[0].place == Place::Whole ? "" : kMarkupBytes) {
    for (const TokenId token : tokens.holding(markup)) {
      spend_work();
      ValueMatcher trial = *this;
      const bool fits = std::ranges::all_of(tokens.text(token), [&](char byte) { return trial.push(byte); });
      fits ? allowed.add(token) : allowed.remove(token);
    }
  }
  mask.add(allowed);
}

}  // namespace moesaic
