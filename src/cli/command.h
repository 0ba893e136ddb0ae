#pragma once

#include <vector>

#include "flags/parser/flag.h"

namespace moesaic {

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
