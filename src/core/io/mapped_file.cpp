#include "core/io/mapped_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "core/error.h"
#include "core/progress.h"

namespace moesaic {
namespace {

// A rename, an unlink or a chmod moves the ctime first, and shows its other effects within this time.
constexpr std::chrono::milliseconds kSettlingTime{50};

[[noreturn]] void fail_on(const std::filesystem::path& path, int code) {
  fail("{}: {}", path.string(), std::generic_category().message(code));
}

FileStatus status_of(const struct stat& file) {
  return {.size = static_cast<std::size_t>(file.st_size),
          .mtime = {file.st_mtim.tv_sec, file.st_mtim.tv_nsec},
          .ctime = {file.st_ctim.tv_sec, file.st_ctim.tv_nsec},
          .attributes = {file.st_mode, file.st_uid, file.st_gid, file.st_nlink}};
}

bool is_at(const std::filesystem::path& path, const struct stat& file) {
  struct stat named{};
  return stat(path.c_str(), &named) == 0 && named.st_dev == file.st_dev && named.st_ino == file.st_ino;
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code failure;  // this also refuses a folder, and a pipe, on which open() would wait
  if (std::filesystem::file_size(path_, failure) == 0) fail("{}: the file is empty", path_.string());
  if (failure) fail_on(path_, failure.value());
  descriptor_ = Descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat file{};
  if (!descriptor_ || fstat(descriptor(), &file) != 0) fail_on(path_, errno);
  opened_ = status_of(file);
}

const std::byte* MappedFile::data() const {
  const std::lock_guard lock(mutex_);
  try {
    if (!mapping_) mapping_.emplace(descriptor(), size());
  } catch (const std::system_error& fault) {
    fail_on(path_, fault.code().value());
  }
  return mapping_->data();
}

bool MappedFile::is_mapped() const {
  const std::lock_guard lock(mutex_);
  return mapping_.has_value();
}

void MappedFile::read(std::size_t offset, std::size_t bytes, void* to) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor(), static_cast<std::byte*>(to) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) fail("{}: the file is truncated", path_.string());
    if (count > 0) {
      done += static_cast<std::size_t>(count);
      note_progress();
    } else if (errno != EINTR) {
      fail_on(path_, errno);
    }
  }
  expect_unchanged();
}

void MappedFile::expect_unchanged() const {
  FileStatus known = opened_;
  const FileChange change = change_since(known);
  if (change == FileChange::Contents || change == FileChange::CtimeOnly)
    fail("{}: the file changed while it was being read", path_.string());
}

bool MappedFile::is_at_its_path() const {
  struct stat file{};
  return fstat(descriptor(), &file) == 0 && is_at(path_, file);
}

FileChange MappedFile::change_since(FileStatus& known) const {
  FileStatus now;
  FileChange change = compare(known, now);
  if (change == FileChange::CtimeOnly) {
    std::this_thread::sleep_for(kSettlingTime);
    change = compare(known, now);
  }
  if (change != FileChange::None) known = now;
  const std::lock_guard lock(mutex_);
  if (change != FileChange::Contents && mapping_ && mapping_->faulted())
    fail("{}: the file can no longer be read", path_.string());
  return change;
}

FileChange MappedFile::compare(const FileStatus& known, FileStatus& now) const {
  struct stat file{};
  if (fstat(descriptor(), &file) != 0) fail_on(path_, errno);
  now = status_of(file);
  if (now.size != known.size || now.mtime != known.mtime) return FileChange::Contents;
  if (now.ctime == known.ctime) return FileChange::None;
  now.at_its_path = is_at(path_, file);
  const bool explained = now.attributes != known.attributes || now.at_its_path != known.at_its_path;
  return explained ? FileChange::Attributes : FileChange::CtimeOnly;
}

}  // namespace moesaic
