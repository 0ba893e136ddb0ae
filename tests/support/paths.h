#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace moesaic::test {

// A folder under tests/checkpoints.
std::filesystem::path tiny_checkpoint(std::string_view name);

// A path under ../shared/data, which holds public files that the repository does not carry. A test skips,
// saying so, where it is absent.
std::optional<std::filesystem::path> shared_data(std::string_view relative);

// An empty folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace moesaic::test
