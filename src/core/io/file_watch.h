#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/io/descriptor.h"
#include "core/io/mapped_file.h"

namespace moesaic {

// Notices when the bytes of mapped files may have changed. It ignores what leaves them alone: deleting,
// renaming, linking, chmod and chown. Timestamps show a write as it begins, inotify shows one whose mtime was
// restored, and a test for writers shows one through a mapping. Every method may be called from any thread.
class FileWatch {
 public:
  // Watches only the files that are already mapped.
  explicit FileWatch(std::span<const std::shared_ptr<const MappedFile>> files);

  // If this returns, what was read from the files before the call was as when they were opened. If not, it
  // throws an Error that names the file, and so does every later call.
  void check();
  bool has_failed() const;

 private:
  struct Watched {
    std::shared_ptr<const MappedFile> file;
    FileStatus status;
    bool in_memory = false;  // On tmpfs, a write through a mapping may move no timestamp.
    int watch = -1;          // inotify's watch descriptor
    // The last check set the fields below.
    FileChange change = FileChange::None;
    bool has_writer = false;
    std::uint32_t events = 0;
    std::uint32_t earlier_events = 0;  // The check before the last one saw these.
  };

  void look();
  void read_events();

  mutable std::mutex mutex_;
  std::vector<Watched> watched_;
  Descriptor inotify_;  // Without inotify, every FileChange::CtimeOnly counts as a write.
  std::optional<std::string> failure_;
};

}  // namespace moesaic
