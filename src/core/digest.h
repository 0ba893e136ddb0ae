#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

namespace moesaic {

// Hashes a series of pieces. It tells data apart within one build, and is no defence against an attacker.
class Digest {
 public:
  void add(std::string_view piece) {
    const std::array chain{value_, hash(std::as_bytes(std::span(piece)))};
    value_ = hash(std::as_bytes(std::span(chain)));
  }
  void add(std::span<const std::byte> piece) { add(as_text(piece)); }

  std::size_t value() const { return value_; }

 private:
  static std::string_view as_text(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  static std::size_t hash(std::span<const std::byte> bytes) {
    return std::hash<std::string_view>()(as_text(bytes));
  }

  std::size_t value_ = 0;
};

}  // namespace moesaic
