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

std::atomic<bool> ctrl_c_pressed = false;

}  // namespace

Terminal::Terminal(bool interactive) : interactive_(interactive) {
  if (!interactive_) return;
  struct sigaction action{};  // without SA_RESTART, so that Ctrl-C also breaks off a read
  action.sa_handler = [](int) { ctrl_c_pressed = true; };
  sigaction(SIGINT, &action, nullptr);
  if (isatty(STDERR_FILENO) == 1 && environment::value({"TERM"}) != "dumb") editor_.emplace();
}

std::optional<std::string> Terminal::read_message() {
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
    message += line.text;
    goes_on = line.text.ends_with('\\');
    if (goes_on) message.back() = '\n';
  }
  if (!editor_) return message;
  if (!trim(message).empty()) editor_->add_to_history(message);
  return editor_->expand_pastes(message);
}

InputLine Terminal::read_line(std::string_view prompt) {
  ctrl_c_pressed = false;
  if (editor_) return editor_->read(prompt);
  if (interactive_) std::cerr << prompt;
  if (std::string line; std::getline(std::cin, line)) {
    if (line.ends_with('\r')) line.pop_back();
    return {.text = utf8::repaired(line)};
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

bool Terminal::interrupted() const { return ctrl_c_pressed; }

void Terminal::write(std::string_view reply) const {
  write_output(isatty(STDOUT_FILENO) == 1 ? printable(reply, "\n\t") : std::string(reply));
}

void Terminal::note(std::string_view line) const { std::cerr << printable(line, "\n") << '\n'; }

}  // namespace moesaic
