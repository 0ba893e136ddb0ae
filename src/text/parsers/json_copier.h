#pragma once

#include <cstddef>
#include <string>

namespace moesaic {

// A JsonCopier copies one JSON value as it is written, byte by byte, so that numbers, repeated keys and white
// space stay as they are. It repairs only what has one meaning: Python's strings, tuples, True, False and
// None, a trailing comma, and in a string a raw control character or a backslash that escapes nothing.
class JsonCopier {
 public:
  // Returns false if `next` is not part of the value, which is then either done or malformed.
  bool push(char next, std::string& out);
  // Ends a number or a word at the end of the text, and returns done().
  bool finish(std::string& out);

  bool done() const { return place_ == Place::Done; }
  // Returns whether a value has begun inside the outermost one.
  bool has_inner_value() const { return values_ > 1; }

 private:
  enum class Place { AnyValue, ValueOrClose, KeyOrClose, Colon, CommaOrClose, Done };

  bool expects_value() const { return place_ == Place::AnyValue || place_ == Place::ValueOrClose; }
  bool push_punctuation(char next, std::string& out);
  void push_in_string(char next, std::string& out);
  void push_in_escape(char next, std::string& out);
  bool end_word(std::string& out);
  void begin_value(std::string& out);
  void end_value() { place_ = closers_.empty() ? Place::Done : Place::CommaOrClose; }

  Place place_ = Place::AnyValue;
  std::string closers_;  // These are the open containers' closing brackets, innermost last.
  std::string comma_;    // A comma, and the white space after it, wait for the next member.
  std::string word_;     // an unfinished number or literal
  char quote_ = 0;       // This is the open string's quote, or zero outside a string.
  std::string escape_;   // an unfinished escape, from its backslash
  std::size_t values_ = 0;
};

}  // namespace moesaic
