#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// A flag's value as it was typed.
using FlagText = const std::string&;

// One row of a command's flag table, which drives parsing, --help and the reference page.
struct Flag {
  enum class Form {
    Plain,     // takes one value, or none if it has no `value_name`
    Optional,  // takes one value, which is "true" if it is left out
    Toggle,    // takes none, and has a --no- twin: its value is "true" or "false"
    List,      // takes the words up to the next flag
    Repeated,  // takes one value, and every occurrence counts
    JsonText,  // takes one value, which may also be built from dotted keys
  };

  std::string names;  // such as "-q,--quantization", the main one last; one without dashes is positional
  std::string value_name;
  std::string help;
  // Called with each value of the flag's last occurrence. The message of an Error that it throws is put after
  // the flag's name.
  std::function<void(const std::string&)> apply;
  Form form = Form::Plain;
  // If true, an entry of a --config file that has no value gives the empty string, instead of being skipped.
  bool empty_counts = false;

  bool takes_value() const { return !value_name.empty(); }
};

Flag toggle(std::string names, std::string help, bool& target);
// One whose twin sets `target`, as --disable-x does.
Flag inverse_toggle(std::string names, std::string help, bool& target);

struct FlagGroup {
  enum class Verdict {
    Honoured,
    // In these two, a flag's `help` is the reason, which neighbours may share.
    NoEffect,  // reported as that, if `apply` finds no fault
    Refused,   // by `apply`, unless the value asks for nothing
  };

  std::string title;
  std::vector<Flag> flags;
  // Called once every flag of the command has been applied, for what depends on several.
  std::function<void()> finish;
  Verdict verdict = Verdict::Honoured;
};

void report_no_effect(std::string_view subject, std::string_view reason);

// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace moesaic
