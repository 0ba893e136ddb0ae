#include "cli/standard_streams.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr short kReaderGone = POLLERR | POLLHUP;

void watch_reader_until(int stop) {
  std::array<pollfd, 2> watched{{{.fd = stop, .events = POLLIN}, {.fd = STDOUT_FILENO}}};
  while (poll(watched.data(), watched.size(), -1) < 0 && errno == EINTR) continue;
  if (watched[0].revents != 0 || (watched[1].revents & kReaderGone) == 0) return;
  log::error("{}", OutputLost(EPIPE).what());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

OutputLost::OutputLost(int error_number)
    : std::runtime_error("cannot write to standard output: " +
                         std::generic_category().message(error_number)) {}

void guard_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(number, F_GETFD) >= 0) continue;
    // open() takes the lowest free number. Standard output is opened for reading, so that writes still fail.
    if (open("/dev/null", number == STDERR_FILENO ? O_WRONLY : O_RDONLY) != number) {
      fail("descriptor {} is closed, and /dev/null cannot be opened in its place", number);
    }
  }
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void write_output(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDOUT_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {  // the parent process made the descriptor non-blocking
      pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT};
      poll(&output, 1, -1);
    } else if (errno != EINTR) {
      throw OutputLost(errno);
    }
  }
}

void check_output() {
  struct stat status{};
  if (fstat(STDOUT_FILENO, &status) != 0) throw OutputLost(errno);
  if ((fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY) throw OutputLost(EBADF);
  pollfd output{.fd = STDOUT_FILENO};
  if (poll(&output, 1, 0) > 0 && (output.revents & kReaderGone) != 0) throw OutputLost(EPIPE);

  // A device may refuse even an empty write. A file is asked for room for its next byte, and keeps its size.
  int probe = 0;
  if (S_ISCHR(status.st_mode) && isatty(STDOUT_FILENO) == 0)
    probe = static_cast<int>(write(STDOUT_FILENO, "", 0));
  if (S_ISREG(status.st_mode)) probe = fallocate(STDOUT_FILENO, FALLOC_FL_KEEP_SIZE, status.st_size, 1);
  if (probe < 0 && (errno == ENOSPC || errno == EDQUOT)) throw OutputLost(errno);
}

void finish_output() {
  const int copy = dup(STDOUT_FILENO);
  if (copy >= 0 && close(copy) != 0 && errno != EINTR) throw OutputLost(errno);
}

OutputWatch::OutputWatch() {
  check_output();
  stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (!stop_) fail("cannot watch standard output: {}", std::generic_category().message(errno));
  watcher_ = std::thread(watch_reader_until, stop_.get());
}

OutputWatch::~OutputWatch() {
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

}  // namespace moesaic
