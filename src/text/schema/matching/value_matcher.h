#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/schema/matching/json_matcher.h"

namespace moesaic {

struct XmlMarkup;

// A ValueMatcher follows the text of one value in the notation that its schema's options name. XML arguments
// are translated into JSON as they come. A bare value there may be a string or another type, and the start of
// its closing tag may belong to it or end it, so there can be a few readings at once.
class ValueMatcher {
 public:
  // The schema must outlive this object and its copies.
  explicit ValueMatcher(const Schema& schema);

  // Once push() has returned false, the object may only be assigned to.
  bool push(char byte);
  bool is_complete() const;
  std::size_t bytes() const;
  // These two methods mean the same as in JsonMatcher.
  bool keep_to_mentioned();
  bool looks_like(const ValueMatcher& other, std::size_t bytes) const;

  // Returns one matcher for each reading; a text may follow if any of them accepts it. The next two methods
  // must be called on such a part.
  std::vector<ValueMatcher> parts() const;
  // Returns whether no plain token can end the value, so that allow_plain() settles them all.
  bool takes_plain_tokens() const;
  void allow_plain(const TokenIndex& tokens, TokenMask& mask) const;

 private:
  enum class Place : std::uint8_t { Whole, BetweenParameters, Name, BareString, OtherValue };

  struct Element;

  struct Reading {
    JsonMatcher json;
    Place place;
    std::string_view markup = {};  // This markup must come before the text of `place` does.
    bool has_parameter = false;
    std::string_view marker = {};  // The value's text so far ends with this prefix of a marker.
    // The next three fields serve nested elements. `closed` owns the closing tag that `markup` may point
    // into.
    std::shared_ptr<const Element> element = {};
    std::shared_ptr<const Element> closed = {};
    std::string name = {};

    void expect(std::string_view text, Place next) {
      markup = text;
      place = next;
      marker = {};
    }
  };

  bool push(Reading& reading, char byte, std::vector<Reading>& forks) const;
  bool is_between_parameters(const Reading& reading) const;

  bool push_element(Reading& reading, char byte, std::vector<Reading>& forks) const;
  // Adds a reading for each type that the element `name` can hold. `markup` is the rest of its opening tag.
  void fork_values(const Reading& reading, std::string_view name, std::string_view markup,
                   std::vector<Reading>& forks) const;
  // Adds the reading in which the element's closing tag has begun, if `ending` can end its JSON.
  static void fork_closed(const Reading& reading, char ending, std::vector<Reading>& forks);

  const XmlMarkup* xml_;  // This is null for JSON.
  // Readings of the value as another type come before readings of it as a string.
  std::vector<Reading> readings_;
};

}  // namespace moesaic
