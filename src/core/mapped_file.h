#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "core/memory.h"

namespace moesaic {

// A read-only file, to be used in place or copied out.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::size_t size() const { return size_; }
  const std::byte* data() const { return static_cast<const std::byte*>(mapping_.get()); }

  // Copies without touching the mapping, so the file's pages never count towards this process's memory.
  void read(std::size_t offset, std::size_t bytes, void* to) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::size_t size_ = 0;
  std::unique_ptr<void, Unmap> mapping_;
};

}  // namespace moesaic
