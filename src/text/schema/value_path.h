#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moesaic::schema {

// A ValuePath is the place in a value whose schema is being compiled, such as `order.lines[].price`. An
// exception leaves the path at the error's place, for the message.
class ValuePath {
 public:
  static constexpr std::string_view kItem = "[]";
  static constexpr std::string_view kUnlisted = "*";

  // `step` is a property's name, kItem or kUnlisted. It must outlive this object.
  void enter(std::string_view step) { steps_.push_back(step); }
  template <typename Work>
  auto within(std::string_view step, Work work) {
    enter(step);
    auto result = work();
    steps_.pop_back();
    return result;
  }

  // A long path loses its start.
  std::string text() const {
    constexpr std::size_t kShownSteps = 12, kShownBytes = 64;
    const std::size_t first = steps_.size() - std::min(steps_.size(), kShownSteps);
    std::string text = first > 0 ? ".." : "";
    for (std::size_t step = first; step < steps_.size(); ++step) {
      if (!text.empty() && steps_[step] != kItem) text += '.';
      text += steps_[step].substr(0, kShownBytes);
    }
    return text;
  }

 private:
  std::vector<std::string_view> steps_;
};

}  // namespace moesaic::schema
