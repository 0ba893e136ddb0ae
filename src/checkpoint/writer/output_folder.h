#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// The output folder gets all of its files or none. They are written in a subfolder, and not in a sibling,
// because the folder may be a mount point. Faults are Errors with the path and the system's reason.
class OutputFolder {
 public:
  // `path` must be an empty folder, or a new name in an existing one.
  explicit OutputFolder(std::filesystem::path path);
  // Leaves `path` as it was found, unless the files were published.
  ~OutputFolder();
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  void add_folder(const std::string& name) const;
  // These create the file if need be. Threads may write different parts of a file at once.
  void write(const std::string& file, std::uint64_t offset, std::span<const std::byte> bytes) const;
  void write(const std::string& file, std::string_view text) const;

  // Returns the size of the files, once they are on the disk.
  std::uint64_t flush_to_disk() const;
  // Moves the files into place; `last` is the one without which no reader takes the folder for a checkpoint.
  void publish(const std::string& last);

 private:
  std::filesystem::path path_;
  std::filesystem::path staging_;
  bool created_ = false;
  std::vector<std::filesystem::path> half_published_;
};

}  // namespace moesaic
