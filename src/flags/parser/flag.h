#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// FlagText is a flag's value as it was typed.
using FlagText = const std::string&;

// A Flag is one row of a command's flag table, which drives parsing, --help and the reference in docs/cli.md.
struct Flag {
  enum class Form {
    Plain,     // takes one value, or none if it has no `value_name`
    Optional,  // takes one value, which is "true" if it is left out
    Toggle,    // takes none, and has a --no- form: its value is "true" or "false"
    List,      // takes the words up to the next flag
    Repeated,  // takes one value, and every occurrence counts
    JsonText,  // takes one value, which may also be built from dotted keys
  };

  std::string names;  // such as "-q,--quantization", the main one last; one without dashes is positional
  std::string value_name;
  std::string help;
  // This is called with each value of the flag's last occurrence. The message of an Error that it throws is
  // put after the flag's name.
  std::function<void(const std::string&)> apply;
  Form form = Form::Plain;
  // If true, an entry of a --config file that has no value gives the empty string, instead of being skipped.
  bool empty_counts = false;

  bool takes_value() const { return !value_name.empty(); }
};

Flag toggle(std::string names, std::string help, bool& target);
// Makes a toggle such as --disable-x, which clears `target`, and whose --no- form sets it.
Flag inverse_toggle(std::string names, std::string help, bool& target);

struct FlagGroup {
  enum class Verdict {
    Honoured,
    // For the next two verdicts, a flag's `help` is the reason, which neighbours may share.
    NoEffect,  // The flag is reported as such, if `apply` finds no fault.
    Refused,   // `apply` refuses the flag, unless its value asks for nothing.
  };

  std::string title;
  std::vector<Flag> flags;
  // This is called once every flag of the command has been applied, to settle what depends on several flags.
  std::function<void()> finish;
  Verdict verdict = Verdict::Honoured;
};

void report_no_effect(std::string_view subject, std::string_view reason);

// Returns the pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace moesaic
