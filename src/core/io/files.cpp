#include "core/io/files.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/error.h"

namespace moesaic {

std::string read_file(const std::filesystem::path& path) {
  std::error_code failure;
  const auto size = std::filesystem::file_size(path, failure);
  if (failure) fail("{}: {}", path.string(), failure.message());
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size))) {
    fail("{}: {}", path.string(), std::generic_category().message(errno));
  }
  return bytes;
}

}  // namespace moesaic
