#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

// A matcher is copied for each byte that a mask tries, so what grows with the text is shared among its
// copies.
namespace moesaic::schema {

// A SharedList only grows, and its copies share their common prefix. Only one thread at a time may use the
// copies.
template <typename Value>
class SharedList {
 public:
  void push(Value value) { last_ = std::make_shared<Link>(std::move(last_), std::move(value)); }
  const Value& last() const { return last_->value; }

  // Visits the values from the last to the first, for as long as `visit` returns false.
  template <typename Visit>
  bool any_of(Visit visit) const {
    const Link* link = last_.get();
    while (link != nullptr && !visit(link->value)) link = link->before.get();
    return link != nullptr;
  }

 private:
  struct Link {
    Link(std::shared_ptr<Link> earlier, Value added) : before(std::move(earlier)), value(std::move(added)) {}
    // A long list would otherwise be destroyed by a recursion as deep as the list is long.
    ~Link() {
      while (before.use_count() == 1) before = std::move(before->before);
    }

    std::shared_ptr<Link> before;
    Value value;
  };

  std::shared_ptr<Link> last_;
};

class SharedText {
 public:
  std::size_t size() const { return size_; }

  void push(char byte) {
    tail_[size_++ % kBlockBytes] = byte;
    if (size_ % kBlockBytes == 0) blocks_.push(tail_);
  }

  std::string since(std::size_t start) const {
    std::size_t block_start = size_ - size_ % kBlockBytes;
    const std::size_t first = start - start % kBlockBytes;
    std::string text(size_ - first, '\0');
    std::copy_n(tail_.begin(), size_ - block_start, text.data() + (block_start - first));
    blocks_.any_of([&](const Block& block) {
      if (block_start == first) return true;
      block_start -= kBlockBytes;
      std::ranges::copy(block, text.data() + (block_start - first));
      return false;
    });
    return text.substr(start - first);
  }

 private:
  static constexpr std::size_t kBlockBytes = 64;
  using Block = std::array<char, kBlockBytes>;

  SharedList<Block> blocks_;
  Block tail_{};
  std::size_t size_ = 0;
};

}  // namespace moesaic::schema
