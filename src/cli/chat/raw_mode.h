#pragma once

namespace moesaic {

// Makes the terminal pass on keys at once and unechoed, and bracket each paste with marks. In its usual mode,
// a terminal cuts a line at 4,095 bytes. The first mode comes back when this object ends, and when a signal
// ends or suspends the process. Only one may exist at a time.
class RawMode {
 public:
  // This only remembers the terminal's mode.
  RawMode();
  ~RawMode();
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;

  static void enter();
  // These return whether the window was resized, or the process resumed, since their last call.
  static bool take_resized();
  static bool take_resumed();
};

}  // namespace moesaic
