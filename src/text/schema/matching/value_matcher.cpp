#include "text/schema/matching/value_matcher.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "core/text.h"
#include "core/threads/work_guard.h"

namespace moesaic {

// XmlMarkup is the text around the name and the value of one parameter.
struct XmlMarkup {
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_value;
  // A parser could take these markers for the end of a value, so no value may contain them.
  std::array<std::string_view, 4> markers;
  bool needs_line_breaks = true;
};

namespace {

constexpr XmlMarkup kQwenMarkup{.before_name = "<parameter=",
                                .after_name = ">\n",
                                .after_value = "\n</parameter>\n",
                                .markers = {"</parameter>", "<parameter=", "</function>", "</tool_call>"}};
constexpr XmlMarkup kMiniMaxMarkup{
    .before_name = "<parameter name=\"",
    .after_name = "\">",
    .after_value = "</parameter>\n",
    .markers = {"</parameter>", "<parameter name=", "</invoke>", "</minimax:tool_call>"}};
// GLM-4.5 breaks its lines, and GLM-4.7 does not.
constexpr XmlMarkup kGlmMarkup{.before_name = "<arg_key>",
                               .after_name = "</arg_key>\n<arg_value>",
                               .after_value = "</arg_value>\n",
                               .markers = {"</arg_value>", "<arg_key>", "<arg_value>", "</tool_call>"},
                               .needs_line_breaks = false};

const XmlMarkup* markup_of(ObjectStyle style) {
  switch (style) {
    case ObjectStyle::QwenXml: return &kQwenMarkup;
    case ObjectStyle::MiniMaxXml: return &kMiniMaxMarkup;
    case ObjectStyle::GlmXml: return &kGlmMarkup;
    case ObjectStyle::Braces: break;
  }
  return nullptr;
}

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
bool follow_markers(const XmlMarkup& xml, std::string_view& started, char byte) {
  const std::string_view before = byte == '<' ? "" : started;
  started = {};
  for (const std::string_view marker : xml.markers) {
    if (!marker.starts_with(before) || marker[before.size()] != byte) continue;
    started = marker.substr(0, before.size() + 1);
    return started != marker;
  }
  return true;
}

}  // namespace

ValueMatcher::ValueMatcher(const Schema& schema)
    : xml_(markup_of(schema.options.style)),
      readings_{{JsonMatcher(schema), xml_ ? Place::BetweenParameters : Place::Whole}} {
  if (xml_ && !readings_[0].json.push('{')) readings_.clear();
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
  if (readings_.size() > 1 && is_between_parameters(readings_[0]))
    readings_.erase(readings_.begin() + 1, readings_.end());
  return !readings_.empty();
}

bool ValueMatcher::is_between_parameters(const Reading& reading) const {
  return reading.place == Place::BetweenParameters &&
         (reading.markup.empty() || (reading.markup == "\n" && !xml_->needs_line_breaks));
}

bool ValueMatcher::push(Reading& reading, char byte, std::vector<Reading>& forks) const {
  JsonMatcher& json = reading.json;
  if (reading.markup.starts_with('\n') && byte != '\n' && !xml_->needs_line_breaks)
    reading.markup.remove_prefix(1);
  if (!reading.markup.empty()) return std::exchange(reading.markup, reading.markup.substr(1))[0] == byte;
  switch (reading.place) {
    case Place::Whole: return json.push(byte);
    case Place::BetweenParameters:
      reading.expect(xml_->before_name.substr(1), Place::Name);
      return byte == '<' && push_all(json, std::exchange(reading.has_parameter, true) ? ",\"" : "\"");
    case Place::Name:
      if (byte != xml_->after_name[0])
        return byte != '<' && byte != '>' && byte != '\n' && push_escaped(json, byte);
      if (!push_all(json, "\":")) return false;
      reading.expect(xml_->after_name.substr(1), Place::OtherValue);
      if (Reading bare{json, Place::BareString, reading.markup, true}; bare.json.push('"'))
        forks.push_back(std::move(bare));
      return true;
    case Place::BareString:
      if (byte == xml_->after_value[0] && json.takes_plain_tokens()) {
        Reading closed{json, Place::BetweenParameters, xml_->after_value.substr(1), true};
        if (closed.json.push('"')) forks.push_back(std::move(closed));
      }
      return follow_markers(*xml_, reading.marker, byte) && push_escaped(json, byte);
    case Place::OtherValue:
      if (json.depth() == 1 && byte == xml_->after_value[0]) {
        reading.expect(xml_->after_value.substr(1), Place::BetweenParameters);
        return json.end_scalar();
      }
      if (json.depth() == 1 && std::string_view("\",} \t\r\n").find(byte) != std::string_view::npos)
        return false;
      return follow_markers(*xml_, reading.marker, byte) && json.push(byte);
  }
  return false;
}

bool ValueMatcher::is_complete() const {
  return std::ranges::any_of(readings_, [&](const Reading& reading) {
    if (reading.place == Place::Whole) return reading.json.is_complete();
    return is_between_parameters(reading) && JsonMatcher(reading.json).push('}');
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
