#pragma once

#include <functional>
#include <string>
#include <vector>

namespace moesaic {

// One row of a command's flag table, which drives both parsing and --help.
struct Flag {
  std::string names;       // such as "-q,--quantization"; one without dashes is positional
  std::string value_name;  // shown in --help; empty for a switch
  std::string help;
  // Called with the value of the flag's last occurrence, or with each value of a list. The message of an
  // Error that it throws is put after the flag's name.
  std::function<void(const std::string&)> apply;
  bool takes_list = false;
  bool accumulates = false;  // `apply` gets every occurrence
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

// A word after `moesaic`.
class Command {
 public:
  virtual ~Command() = default;

  // The flags write into this object.
  virtual std::vector<FlagGroup> flags() = 0;
  // Throws an Error for a fault that the user can mend.
  virtual void run() = 0;
};

}  // namespace moesaic
