#include "cli/chat/terminal.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <system_error>

#include "cli/standard_streams.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

// Linux drops the rest of a line that is not read in raw mode.
constexpr std::size_t kLongestTerminalLine = 4095;

std::atomic<bool> ctrl_c_pressed = false;

void catch_ctrl_c() {
  struct sigaction action{};  // without SA_RESTART, so that Ctrl-C also breaks off a read
  action.sa_handler = [](int) { ctrl_c_pressed = true; };
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

Terminal::Terminal(bool interactive) : interactive_(interactive) {
  if (interactive_ && isatty(STDERR_FILENO) == 1 && environment::value({"TERM"}) != "dumb") editor_.emplace();
}

std::optional<std::string> Terminal::read_message() {
  if (interactive_) catch_ctrl_c();
  std::string message;
  for (bool goes_on = true; goes_on;) {
    if (interactive_ && message.empty()) std::cerr << '\n';
    const InputLine line = read_line(message.empty() ? ">>> " : "... ");
    if (line.ending == InputLine::Ending::Cancelled) {
      message.clear();
      note("\nCtrl-D leaves.");
      continue;
    }
    if (line.ending == InputLine::Ending::Closed) {
      if (interactive_) std::cerr << '\n';
      if (message.empty()) return std::nullopt;
    }
    if (interactive_ && !editor_ && line.text.size() >= kLongestTerminalLine) {
      message.clear();
      note(fmt::format("[Not sent: without line editing, the terminal cuts a line at {} bytes.]",
                       kLongestTerminalLine));
      continue;
    }
    message += line.text;
    goes_on = line.ending == InputLine::Ending::Continued;
    if (goes_on) message.back() = '\n';
  }
  if (!editor_) return message;
  if (!trim(message).empty()) editor_->add_to_history(message);
  return editor_->expand_pastes(message);
}

InputLine Terminal::read_line(std::string_view prompt) {
  ctrl_c_pressed = false;
  if (editor_) return editor_->read(prompt, ctrl_c_pressed);
  if (interactive_) std::cerr << prompt;
  if (std::string line; std::getline(std::cin, line)) {
    if (line.ends_with('\r')) line.pop_back();
    return {line.ends_with('\\') ? InputLine::Ending::Continued : InputLine::Ending::Entered,
            utf8::repaired(line)};
  }
  if (ctrl_c_pressed) {
    std::clearerr(stdin);
    std::cin.clear();
    return {InputLine::Ending::Cancelled};
  }
  if (!interactive_ && std::ferror(stdin) != 0)
    fail("cannot read standard input: {}", std::generic_category().message(errno));
  return {InputLine::Ending::Closed};
}

bool Terminal::interrupted() {
  if (editor_) editor_->read_ahead();
  return ctrl_c_pressed;
}

void Terminal::write(std::string_view reply) const {
  write_output(isatty(STDOUT_FILENO) == 1 ? printable(reply, "\n\t") : std::string(reply));
}

void Terminal::note(std::string_view line) const { std::cerr << printable(line, "\n") << '\n'; }

}  // namespace moesaic
