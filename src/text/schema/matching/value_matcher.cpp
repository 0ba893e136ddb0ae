#include "text/schema/matching/value_matcher.h"

#include <algorithm>
#include <utility>

#include "core/threads/work_guard.h"
#include "text/schema/matching/xml_markup.h"

namespace moesaic {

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
constexpr XmlMarkup kDsmlMarkup{
    .before_name = "<｜DSML｜parameter name=\"",
    .after_name = R"(" string="false">)",
    .after_string_name = R"(" string="true">)",
    .after_value = "</｜DSML｜parameter>\n",
    .markers = {"</｜DSML｜parameter>", "<｜DSML｜parameter name=", "</｜DSML｜invoke>"}};
constexpr XmlMarkup kMiniMaxM3Markup{
    .before_name = "]<]minimax[>[<", .markers = {"]<]minimax[>["}, .telling_bytes = "<>[]/", .nests = true};

const XmlMarkup* markup_of(ObjectStyle style) {
  switch (style) {
    case ObjectStyle::QwenXml: return &kQwenMarkup;
    case ObjectStyle::MiniMaxXml: return &kMiniMaxMarkup;
    case ObjectStyle::GlmXml: return &kGlmMarkup;
    case ObjectStyle::DeepSeekXml: return &kDsmlMarkup;
    case ObjectStyle::MiniMaxM3Xml: return &kMiniMaxM3Markup;
    case ObjectStyle::Braces: break;
  }
  return nullptr;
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
  if (readings_.size() > 1 && readings_[0].has_parameter && is_between_parameters(readings_[0]))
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
  if (xml_ && xml_->nests) return push_element(reading, byte, forks);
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
      if (Reading bare{json, Place::BareString, reading.markup, true}; bare.json.push('"')) {
        if (!xml_->after_string_name.empty()) bare.markup = xml_->after_string_name.substr(1);
        forks.push_back(std::move(bare));
      }
      return can_start(json, "[{") || can_start(json, kScalarStarts);
    case Place::BareString:
      if (byte == xml_->after_value[0] && json.takes_plain_tokens()) {
        Reading closed{json, Place::BetweenParameters, xml_->after_value.substr(1), true};
        if (closed.json.push('"')) forks.push_back(std::move(closed));
      }
      return xml_->follow_markers(reading.marker, byte) && push_escaped(json, byte);
    case Place::OtherValue:
      if (json.depth() == 1 && byte == xml_->after_value[0]) {
        reading.expect(xml_->after_value.substr(1), Place::BetweenParameters);
        return json.end_scalar();
      }
      if (json.depth() == 1 && std::string_view("\",} \t\r\n").find(byte) != std::string_view::npos)
        return false;
      return xml_->follow_markers(reading.marker, byte) && json.push(byte);
  }
  return false;
}

bool ValueMatcher::is_complete() const {
  return std::ranges::any_of(readings_, [&](const Reading& reading) {
    if (reading.place == Place::Whole) return reading.json.is_complete();
    return !reading.element && is_between_parameters(reading) && JsonMatcher(reading.json).push('}');
  });
}

std::size_t ValueMatcher::bytes() const {
  std::size_t bytes = 0;
  for (const Reading& reading : readings_)
    bytes += sizeof(reading) + reading.name.size() + reading.json.bytes();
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
  for (const char markup : readings_[0].place == Place::Whole ? "" : xml_->telling_bytes) {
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
