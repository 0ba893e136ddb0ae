#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>

#include "core/io/descriptor.h"
#include "core/io/guarded_mapping.h"

namespace moesaic {

// Holds what fstat() said of a file at one moment.
struct FileStatus {
  std::size_t size = 0;
  std::array<std::int64_t, 2> mtime{};  // seconds and nanoseconds
  std::array<std::int64_t, 2> ctime{};
  std::array<std::uint64_t, 4> attributes{};  // mode, owner, group and number of links
  bool at_its_path = true;
};

// Says how a file differs from an earlier status. Every write moves the ctime, which no program can set back.
enum class FileChange {
  None,
  Attributes,  // the ctime has moved, and so have the attributes or the name
  CtimeOnly,   // as after a write whose mtime was restored, but also after a chmod to the same mode
  Contents,
};

// A read-only file, to be used in place or copied out. Every method may be called from any thread.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::size_t size() const { return opened_.size; }
  int descriptor() const { return descriptor_.get(); }

  // The first call maps the file. The bytes then follow whatever is done to it, so their user needs a
  // FileWatch.
  const std::byte* data() const;
  bool is_mapped() const;

  // Copies without a mapping, so the file's pages never count towards this process's memory. Throws an Error
  // if the file has changed since it was opened.
  void read(std::size_t offset, std::size_t bytes, void* to) const;
  void expect_unchanged() const;
  // Returns whether opening the path again would give this file.
  bool is_at_its_path() const;

  const FileStatus& status_when_opened() const { return opened_; }
  // Returns how the file differs from `known`, and brings `known` up to date.
  FileChange change_since(FileStatus& known) const;

 private:
  FileChange compare(const FileStatus& known, FileStatus& now) const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  FileStatus opened_;
  mutable std::mutex mutex_;  // guards the mapping
  mutable std::optional<GuardedMapping> mapping_;
};

}  // namespace moesaic
