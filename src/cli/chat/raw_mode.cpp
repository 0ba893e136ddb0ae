#include "cli/chat/raw_mode.h"

#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>
#include <tuple>

#include "core/error.h"

// Signal handlers call most of these functions, which therefore make only async-signal-safe calls. libedit's
// own handlers would not do: they last only for a prompt, and send each signal on to the whole process group.
namespace moesaic {
namespace {

constexpr std::string_view kMarkPastes = "\x1b[?2004h";
constexpr std::string_view kStopMarkingPastes = "\x1b[?2004l";

termios first_mode{};
std::atomic<bool> has_first_mode = false;
std::atomic<bool> window_resized = false;
std::atomic<bool> process_resumed = false;

// While the process is in the background, the terminal is the shell's.
bool owns_terminal() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return has_first_mode && (foreground < 0 || foreground == getpgrp());
}

void set_mode(const termios& mode, std::string_view paste_marking) {
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  std::ignore = write(STDERR_FILENO, paste_marking.data(), paste_marking.size());
}

void leave_raw_mode() {
  if (!owns_terminal()) return;
  tcflush(STDIN_FILENO, TCIFLUSH);  // The shell would run the lines of an unread paste.
  set_mode(first_mode, kStopMarkingPastes);
}

// A signal that is ignored, as under nohup, or that has a handler keeps it.
template <void (*kHandler)(int)>
void handle_if_default(int number) {
  struct sigaction present{};
  if (sigaction(number, nullptr, &present) != 0 || present.sa_handler != SIG_DFL) return;
  struct sigaction action{};
  action.sa_flags = SA_RESTART | SA_NODEFER;
  action.sa_handler = [](int caught) {
    const int saved_errno = errno;
    kHandler(caught);
    errno = saved_errno;
  };
  sigaction(number, &action, nullptr);
}

void leave_and_raise(int number) {
  leave_raw_mode();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_resume(int number);

void on_suspend(int number) {
  leave_and_raise(number);
  on_resume(SIGCONT);  // Without a shell to resume it, a process is not stopped, and gets no SIGCONT.
}

void on_resume(int /*number*/) {
  handle_if_default<on_suspend>(SIGTSTP);
  RawMode::enter();
  process_resumed = true;
}

void on_resize(int /*number*/) { window_resized = true; }

}  // namespace

RawMode::RawMode() {
  if (tcgetattr(STDIN_FILENO, &first_mode) != 0)
    fail("cannot read the terminal's mode: {}", std::generic_category().message(errno));
  has_first_mode = true;
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    handle_if_default<leave_and_raise>(number);
  handle_if_default<on_suspend>(SIGTSTP);
  handle_if_default<on_resume>(SIGCONT);
  handle_if_default<on_resize>(SIGWINCH);
}

// The handlers stay, and from now on do only what their signals do by default.
RawMode::~RawMode() {
  leave_raw_mode();
  has_first_mode = false;
}

void RawMode::enter() {
  if (!owns_terminal()) return;
  termios mode = first_mode;
  mode.c_iflag &= ~tcflag_t{INLCR | ICRNL};
  mode.c_lflag &= ~tcflag_t{ICANON | ECHO | IEXTEN};
  mode.c_lflag |= NOFLSH;  // Otherwise a Ctrl-C that stops a reply would drop the unread end of a paste.
  mode.c_cc[VMIN] = 1;
  mode.c_cc[VTIME] = 0;
  set_mode(mode, kMarkPastes);
}

bool RawMode::take_resized() { return window_resized.exchange(false); }

bool RawMode::take_resumed() { return process_resumed.exchange(false); }

}  // namespace moesaic
