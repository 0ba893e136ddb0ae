// This part of ValueMatcher follows MiniMax-M3's nested elements. An element may hold a scalar, or the
// children of an array or an object, so each opening tag forks a reading for every type that can stand there.
#include <utility>

#include "text/schema/matching/value_matcher.h"
#include "text/schema/matching/xml_markup.h"

namespace moesaic {

struct ValueMatcher::Element {
  std::shared_ptr<const Element> outer;
  std::string closing_tag;
  char closing_bracket = 0;  // This is zero for a scalar.
  bool may_be_array = false;
};

namespace {

constexpr std::string_view kItemTag = "]<]minimax[>[<item>";
constexpr std::string_view kItemName = "item";

}  // namespace

bool ValueMatcher::push_element(Reading& reading, char byte, std::vector<Reading>& forks) const {
  JsonMatcher& json = reading.json;
  const bool starts_tag = byte == xml_->before_name[0];
  switch (reading.place) {
    case Place::BetweenParameters:
      if (!starts_tag) return false;
      if (reading.element) fork_closed(reading, reading.element->closing_bracket, forks);
      if (std::exchange(reading.has_parameter, true) && !json.push(',')) return false;
      if (reading.element && reading.element->closing_bracket == ']') {
        fork_values(reading, kItemName, kItemTag.substr(1), forks);
        return false;
      }
      reading.expect(xml_->before_name.substr(1), Place::Name);
      reading.name.clear();
      return json.push('"');
    case Place::Name:
      if (byte != '>') {
        reading.name += byte;
        return byte != '<' && byte != '\n' && reading.name != "/" && push_escaped(json, byte);
      }
      // Where an array can stand, an item belongs to it. Otherwise the readings would double at each level.
      if (reading.name == kItemName && reading.element && reading.element->may_be_array) return false;
      if (!reading.name.empty() && push_all(json, "\":")) fork_values(reading, reading.name, {}, forks);
      return false;
    case Place::BareString:
      if (starts_tag && json.takes_plain_tokens()) fork_closed(reading, '"', forks);
      return xml_->follow_markers(reading.marker, byte) && push_escaped(json, byte);
    default:
      if (!starts_tag)
        return std::string_view("\"[{,} \t\r\n").find(byte) == std::string_view::npos && json.push(byte);
      if (json.end_scalar()) fork_closed(reading, 0, forks);
      return false;
  }
}

// The order is the one in which a parser prefers the types.
void ValueMatcher::fork_values(const Reading& reading, std::string_view name, std::string_view markup,
                               std::vector<Reading>& forks) const {
  const std::string closing_tag = std::string(xml_->before_name).append("/").append(name).append(">");
  const bool may_be_array = can_start(reading.json, "[");
  const auto fork = [&](Place place, char opening, char closing) {
    Reading value{.json = reading.json, .place = place, .markup = markup};
    if (opening == 0 ? !can_start(value.json, kScalarStarts) : !value.json.push(opening)) return;
    value.element =
        std::make_shared<const Element>(Element{reading.element, closing_tag, closing, may_be_array});
    forks.push_back(std::move(value));
  };
  fork(Place::OtherValue, 0, 0);
  fork(Place::BareString, '"', 0);
  fork(Place::BetweenParameters, '[', ']');
  fork(Place::BetweenParameters, '{', '}');
}

void ValueMatcher::fork_closed(const Reading& reading, char ending, std::vector<Reading>& forks) {
  Reading closed{.json = reading.json,
                 .place = Place::BetweenParameters,
                 .markup = std::string_view(reading.element->closing_tag).substr(1),
                 .has_parameter = true,
                 .element = reading.element->outer,
                 .closed = reading.element};
  if (ending == 0 || closed.json.push(ending)) forks.push_back(std::move(closed));
}

}  // namespace moesaic
