#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// A long text in short blocks. It grows, and is joined to another, without being copied, so that a reply
// takes little more memory than its length.
class TextBlocks {
 public:
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  TextBlocks& operator+=(std::string_view text);
  // Moves `later` to the end of this text, and leaves `later` empty.
  void splice(TextBlocks& later);

  // Taking the text leaves this object empty.
  std::vector<std::string> take_blocks();
  std::string take_joined();

 private:
  std::vector<std::string> blocks_;
  std::size_t size_ = 0;
};

}  // namespace moesaic
