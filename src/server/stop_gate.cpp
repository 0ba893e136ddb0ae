#include "server/stop_gate.h"

#include <algorithm>
#include <utility>

namespace moesaic {

StopGate::StopGate(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) longest_ = std::max(longest_, stop.size());
}

std::string StopGate::pass(std::string_view text) {
  const std::size_t searched = held_.size();
  held_ += text;
  std::size_t cut = held_.size() - std::min(held_.size(), longest_);
  for (const std::string& stop : stops_) {
    const std::size_t from = searched - std::min(searched, stop.size());  // a match ends in the new text
    const std::size_t start = std::string_view(held_).substr(from).rfind(stop);
    if (start != std::string_view::npos) cut = std::max(cut, from + start + 1);
  }
  while (cut < held_.size() && (held_[cut] & 0xC0) == 0x80) ++cut;

  std::string passed = held_.substr(0, cut);
  held_.erase(0, cut);
  return passed;
}

std::string StopGate::release() { return std::exchange(held_, {}); }

}  // namespace moesaic
