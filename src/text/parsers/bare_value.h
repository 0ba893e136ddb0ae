#pragma once

#include <string>
#include <string_view>

#include "text/parsers/json_copier.h"
#include "text/parsers/parameter_types.h"

namespace moesaic {

// Turns a value that is written without quotes into JSON, as it comes. Only the schema can tell 7 from "7".
// What cannot be read as any type that the schema allows becomes a string.
class BareValue {
 public:
  // `types` must outlive this object.
  BareValue(ParameterTypes& types, std::string key);

  // These two append the JSON that is settled. They return false if a value that is under way breaks.
  bool push(char next, std::string& out);
  bool finish(std::string& out);

 private:
  enum class Reading { Undecided, String, Container };

  bool may_be(JsonTypes types) const { return (allowed_ & types) != 0; }
  void decide(std::string& out);
  void begin_string(std::string& out);
  // The JSON of the whole text, or nothing if it is a string.
  std::string other_reading();

  ParameterTypes& types_;
  const std::string key_;
  const JsonTypes allowed_;
  Reading reading_ = Reading::Undecided;
  std::string text_;  // This is all of the text while undecided, and later its start.
  JsonCopier copier_;
  bool is_json_ = true;  // so far
  std::string json_;
};

}  // namespace moesaic
