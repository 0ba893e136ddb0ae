#include "server/text_blocks.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

constexpr std::size_t kBlockBytes = 16 << 10;

}  // namespace

// The first block grows as a string does, since most texts are short.
TextBlocks& TextBlocks::operator+=(std::string_view text) {
  if (blocks_.empty()) {
    blocks_.emplace_back();
  } else if (blocks_.back().size() + text.size() > kBlockBytes) {
    blocks_.emplace_back().reserve(std::max(kBlockBytes, text.size()));
  }
  blocks_.back() += text;
  size_ += text.size();
  return *this;
}

void TextBlocks::splice(TextBlocks& later) {
  const bool is_short = later.size_ <= kBlockBytes;
  size_ += is_short ? 0 : later.size_;
  for (std::string& block : later.take_blocks()) {
    if (is_short) {
      *this += block;
    } else {
      blocks_.push_back(std::move(block));
    }
  }
}

std::vector<std::string> TextBlocks::take_blocks() {
  size_ = 0;
  return std::exchange(blocks_, {});
}

std::string TextBlocks::take_joined() {
  const std::size_t bytes = size_;
  std::vector<std::string> blocks = take_blocks();
  if (blocks.size() == 1) return std::move(blocks.front());
  std::string text;
  text.reserve(bytes);
  for (const std::string& block : blocks) text += block;
  return text;
}

}  // namespace moesaic
