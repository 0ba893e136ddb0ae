#include "checkpoint/writer/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  fail("cannot write {}: {}", path.string(), std::generic_category().message(code));
}

// Calls `action(descriptor)`, which returns false if it failed. Some file systems report faults only on
// closing.
template <typename Action>
void with_open_file(const fs::path& path, Action action) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_to_write(path, errno);
  const int fault = action(descriptor) ? 0 : errno;
  if (close(descriptor) != 0 || fault != 0) fail_to_write(path, fault != 0 ? fault : errno);
}

}  // namespace

OutputFolder::OutputFolder(fs::path path) : path_(std::move(path)), staging_(path_ / "incomplete") {
  created_ = mkdir(path_.c_str(), 0777) == 0;
  if (!created_ && errno != EEXIST) fail_to_write(path_, errno);
  if (!fs::is_directory(path_) || !fs::is_empty(path_))
    fail("{} exists and is not an empty folder; nothing is ever overwritten", path_.string());
  // Of two runs that both found the folder empty, only one gets past this.
  if (mkdir(staging_.c_str(), 0777) != 0) fail_to_write(staging_, errno);
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  for (const fs::path& file : half_published_) fs::remove_all(file, ignored);
  fs::remove_all(staging_, ignored);
  if (created_) rmdir(path_.c_str());  // rmdir() spares a folder that holds files.
}

void OutputFolder::add_folder(const std::string& name) const {
  if (mkdir((staging_ / name).c_str(), 0777) != 0) fail_to_write(staging_ / name, errno);
}

void OutputFolder::write(const std::string& file, std::uint64_t offset,
                         std::span<const std::byte> bytes) const {
  with_open_file(staging_ / file, [&](int descriptor) {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (count < 0) return false;
      done += static_cast<std::size_t>(count);
    }
    return true;
  });
}

void OutputFolder::write(const std::string& file, std::string_view text) const {
  write(file, 0, std::as_bytes(std::span(text)));
}

std::uint64_t OutputFolder::flush_to_disk() const {
  std::uint64_t bytes = 0;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(staging_)) {
    if (file.is_directory()) continue;
    with_open_file(file, [](int descriptor) { return fdatasync(descriptor) == 0; });
    bytes += file.file_size();
  }
  return bytes;
}

void OutputFolder::publish(const std::string& last) {
  std::vector<fs::path> files(fs::directory_iterator(staging_), {});
  std::ranges::partition(files, [&](const fs::path& file) { return file.filename() != last; });
  for (const fs::path& file : files) fs::rename(file, half_published_.emplace_back(path_ / file.filename()));
  half_published_.clear();
}

}  // namespace moesaic
