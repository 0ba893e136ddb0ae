#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace moesaic {

struct Unmap {
  std::size_t bytes = 0;
  void operator()(void* start) const;
};

// Owns zeroed memory, on huge pages where the system allows. A page takes no memory until it is touched.
class MappedBuffer {
 public:
  MappedBuffer() = default;
  explicit MappedBuffer(std::size_t bytes);

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::unique_ptr<void, Unmap> mapping_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Hands out zeroed, cache-line-aligned blocks that live as long as it does, so that small ones share huge
// pages.
class Arena {
 public:
  std::byte* allocate(std::size_t bytes);

 private:
  std::vector<MappedBuffer> chunks_;
  std::size_t used_ = 0;  // bytes used in the last chunk
};

// Returns a text such as "1.50 GiB".
std::string format_bytes(std::size_t bytes);

}  // namespace moesaic
