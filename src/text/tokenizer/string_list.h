#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// A StringList keeps many short strings in one allocation, at four bytes each beyond their text.
class StringList {
 public:
  void push_back(std::string_view text) {
    text_ += text;
    bounds_.push_back(static_cast<std::uint32_t>(text_.size()));
  }

  std::size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](std::size_t index) const {
    return {text_.data() + bounds_[index], bounds_[index + 1] - bounds_[index]};
  }

 private:
  std::string text_;
  std::vector<std::uint32_t> bounds_{0};
};

}  // namespace moesaic
