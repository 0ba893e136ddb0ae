#pragma once

#include <string>
#include <vector>

#include "core/log.h"

namespace moesaic::log {

struct CapturedLine {
  Level level;
  std::string message;
};

// While a Capture lives, the lines of the thread that made it go to a list instead of the log. That lets work
// be tried, and its lines be written only if its result is kept.
class Capture {
 public:
  explicit Capture(std::vector<CapturedLine>& lines);
  ~Capture();
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

 private:
  std::vector<CapturedLine>* outer_;
};

// While a Mute lives, the lines of the thread that made it are dropped.
class Mute {
  std::vector<CapturedLine> dropped_;
  Capture capture_{dropped_};
};

}  // namespace moesaic::log
