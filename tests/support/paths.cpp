#include "support/paths.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace moesaic::test {

namespace fs = std::filesystem;

fs::path tiny_checkpoint(std::string_view name) {
  return fs::path(MOESAIC_SOURCE_DIR) / "tests/checkpoints" / name;
}

std::optional<fs::path> shared_data(std::string_view relative) {
  fs::path path = fs::path(MOESAIC_SOURCE_DIR) / "../shared/data" / relative;
  if (!fs::exists(path)) return std::nullopt;
  return path;
}

ScratchFolder::ScratchFolder() {
  std::string pattern = fs::temp_directory_path() / "moesaic-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(std::string_view name, std::string_view bytes) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace moesaic::test
