#include "core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/progress.h"

namespace moesaic {
namespace {

[[noreturn]] void fail_on(const std::filesystem::path& path, int code) {
  fail("{}: {}", path.string(), std::generic_category().message(code));
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code failure;
  size_ = std::filesystem::file_size(path_, failure);
  if (failure) fail_on(path_, failure.value());
  if (size_ == 0) fail("{}: the file is empty", path_.string());
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_on(path_, errno);
  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) {
    const int code = errno;
    close(descriptor_);
    fail_on(path_, code);
  }
  mapping_ = {start, Unmap{size_}};
}

MappedFile::~MappedFile() { close(descriptor_); }

void MappedFile::read(std::size_t offset, std::size_t bytes, void* to) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<std::byte*>(to) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) fail("{}: the file is truncated", path_.string());
    if (count > 0) {
      done += static_cast<std::size_t>(count);
      note_progress();
    } else if (errno != EINTR) {
      fail_on(path_, errno);
    }
  }
}

}  // namespace moesaic
