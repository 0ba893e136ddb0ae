#include "core/io/file_watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::uint32_t kAttributeEvents = IN_ATTRIB | IN_MOVE_SELF;

// The system refuses a read lease while any process has the file open or mapped for writing. It answers only
// the file's owner and root; for other users a writer shows when it closes the file.
bool is_open_for_writing(int descriptor) {
  // A writer that comes during the lease causes a signal. SIGIO would end the process, and SIGURG is ignored.
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
  return false;
}

bool is_on_tmpfs(int descriptor) {
  struct statfs system{};
  return fstatfs(descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

}  // namespace

FileWatch::FileWatch(std::span<const std::shared_ptr<const MappedFile>> files) {
  for (const std::shared_ptr<const MappedFile>& file : files) {
    if (file->is_mapped())
      watched_.push_back({file, file->status_when_opened(), is_on_tmpfs(file->descriptor())});
  }
  inotify_ = Descriptor(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  for (Watched& entry : watched_) {
    const int descriptor = entry.file->descriptor();
    // By now the file's own path may name another file.
    entry.watch = inotify_add_watch(inotify_.get(), fmt::format("/proc/self/fd/{}", descriptor).c_str(),
                                    IN_MODIFY | IN_CLOSE_WRITE | kAttributeEvents);
    // A write through a mapping moves the mtime only if its page is clean, which this makes them all.
    if (is_open_for_writing(descriptor)) fdatasync(descriptor);
  }
}

void FileWatch::check() {
  const std::lock_guard lock(mutex_);
  try {
    if (!failure_) look();
  } catch (const Error& fault) {
    failure_ = fault.what();
  }
  if (failure_) throw Error(*failure_);
}

bool FileWatch::has_failed() const {
  const std::lock_guard lock(mutex_);
  return failure_.has_value();
}

// The events are read last: a writer that has covered its tracks by the time of the other tests has left one.
// So an event may belong to a change of status that only the next check sees.
void FileWatch::look() {
  for (Watched& entry : watched_) {
    entry.change = entry.file->change_since(entry.status);
    entry.has_writer = (entry.change != FileChange::None || entry.in_memory) &&
                       is_open_for_writing(entry.file->descriptor());
    entry.earlier_events = std::exchange(entry.events, 0);
  }
  read_events();
  for (const Watched& entry : watched_) {
    const std::uint32_t events = entry.events | entry.earlier_events;
    // A write from another machine to a network file system causes no event.
    const bool unexplained = entry.change == FileChange::CtimeOnly && (events & kAttributeEvents) == 0;
    if (entry.change == FileChange::Contents || (events & IN_MODIFY) != 0 || unexplained)
      fail("{}: the file has changed while it is mapped", entry.file->path().string());
    const bool had_writer = entry.has_writer || (events & IN_CLOSE_WRITE) != 0;
    if (had_writer && (entry.change != FileChange::None || entry.in_memory)) {
      fail("{}: the file may have changed while it is mapped: another process has opened it for writing",
           entry.file->path().string());
    }
  }
}

void FileWatch::read_events() {
  std::array<char, 4096> buffer;
  for (ssize_t bytes = 0; (bytes = read(inotify_.get(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (std::size_t at = 0; std::cmp_less(at, bytes); at += sizeof event + event.len) {
      std::memcpy(&event, &buffer[at], sizeof event);
      for (Watched& entry : watched_) {
        if (entry.watch == event.wd) entry.events |= event.mask;
      }
    }
  }
}

}  // namespace moesaic
