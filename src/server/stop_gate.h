#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// Passes the text that `min_tokens` shields from the stop strings, but for an ending from which a stop string
// may yet reach into the text that follows.
class StopGate {
 public:
  explicit StopGate(std::vector<std::string> stops);

  // The text that no later match can include. `text` is whole characters, and so is the result.
  std::string pass(std::string_view text);
  // What was held back. It holds no whole stop string.
  std::string release();

 private:
  std::vector<std::string> stops_;
  std::size_t longest_ = 0;
  std::string held_;
};

}  // namespace moesaic
