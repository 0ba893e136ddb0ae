#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "text/parsers/call_reader.h"
#include "text/parsers/json_copier.h"

namespace moesaic {

// An ArgumentStream copies a call's arguments. It emits them once the name is known and their first value has
// started, but keeps the closing brace back.
class ArgumentStream {
 public:
  // Reads until the object is done or the text runs out. Returns false if the object is malformed.
  bool read(CallInput& input) {
    for (; !input.exhausted() && !copier_.done(); ++input.at) {
      if (!copier_.push(input.next(), held_)) return false;
    }
    if (copier_.done()) held_.pop_back();
    return true;
  }

  // Reads the arguments from a text that must hold the object and nothing more.
  bool read_whole(std::string_view text) {
    CallInput input{.text = std::string(trim(text))};
    return input.text.starts_with('{') && read(input) && done() && input.exhausted();
  }

  bool done() const { return copier_.done(); }

  void pass_on(std::string_view name, std::string_view id, CallOutput& output) {
    if (output.is_open() || copier_.has_inner_value()) flush(name, id, output);
  }

  void complete(std::string_view name, std::string_view id, CallOutput& output) {
    flush(name, id, output);
    output.complete();
  }

 private:
  void flush(std::string_view name, std::string_view id, CallOutput& output) {
    if (!output.is_open()) output.open(name, id);
    output.write(std::exchange(held_, {}));
  }

  JsonCopier copier_;
  std::string held_;
};

}  // namespace moesaic
