#include "checkpoint/hub/append_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace moesaic::hub {

AppendFile::AppendFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!descriptor_) fail_with_errno();
}

std::uint64_t AppendFile::size() const {
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0) fail_with_errno();
  return static_cast<std::uint64_t>(status.st_size);
}

void AppendFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_.get(), bytes.data(), bytes.size());
    if (written < 0) fail_with_errno();
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void AppendFile::clear() {
  if (ftruncate(descriptor_.get(), 0) != 0) fail_with_errno();
}

void AppendFile::flush_to_disk() {
  if (fdatasync(descriptor_.get()) != 0) fail_with_errno();
}

bool AppendFile::try_lock() {
  if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_with_errno();
  return false;
}

void AppendFile::fail_with_errno() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write {}: {}", path_.string(), reason);
}

}  // namespace moesaic::hub
