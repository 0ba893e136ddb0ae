#pragma once

#include <string>
#include <string_view>

#include "text/parsers/json_copier.h"
#include "text/parsers/xml/parameter_types.h"

namespace moesaic {

// A BareValue streams a value that is written without quotes into JSON. Only the schema can tell 7 from "7".
// Text that cannot be read as any type that the schema allows becomes a string.
class BareValue {
 public:
  // `types` must outlive this object. The value is read as one of the `allowed` types.
  BareValue(ParameterTypes& types, ParameterKey key, JsonTypes allowed);

  // Both methods append the JSON that is settled. They return false if a value that has begun to stream turns
  // out malformed.
  bool push(char next, std::string& out);
  bool finish(std::string& out);

 private:
  enum class Reading { Undecided, String, Container };

  bool may_be(JsonTypes types) const { return (allowed_ & types) != 0; }
  void decide(std::string& out);
  void begin_string(std::string& out);
  // Returns the JSON of the whole text, or an empty string if the text is to be read as a string.
  std::string other_reading();

  ParameterTypes& types_;
  const ParameterKey key_;
  const JsonTypes allowed_;
  Reading reading_ = Reading::Undecided;
  std::string text_;  // This holds all of the text while undecided, and later only its start.
  JsonCopier copier_;
  bool is_json_ = true;  // The text so far is the start of a JSON value.
  std::string json_;
};

}  // namespace moesaic
