#include "cli/terminal.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <system_error>

#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

std::atomic<bool> ctrl_c_pressed = false;

// Erasing part of a character at the prompt leaves stray bytes, on some terminals.
std::string repaired(std::string_view bytes) {
  std::string text;
  utf8::Assembler assembler(utf8::Replacement::PerCharacter);
  assembler.push(bytes, text);
  assembler.flush(text);
  return text;
}

}  // namespace

Terminal::Terminal() : interactive_(isatty(STDIN_FILENO) == 1) {
  if (!interactive_) return;
  struct sigaction action{};  // without SA_RESTART, so that Ctrl-C also breaks off a read
  action.sa_handler = [](int) { ctrl_c_pressed = true; };
  sigaction(SIGINT, &action, nullptr);
}

std::optional<std::string> Terminal::read_message() {
  std::string message;
  for (std::string line;;) {
    ctrl_c_pressed = false;
    if (interactive_) std::cerr << (message.empty() ? "\n>>> " : "... ");
    if (std::getline(std::cin, line)) {
      if (line.ends_with('\r')) line.pop_back();
      message += line;
      if (!line.ends_with('\\')) return repaired(message);
      message.back() = '\n';
    } else if (ctrl_c_pressed) {
      std::clearerr(stdin);
      std::cin.clear();
      message.clear();
      note("\nCtrl-D leaves.");
    } else if (!interactive_ && std::ferror(stdin) != 0) {
      fail("cannot read standard input: {}", std::generic_category().message(errno));
    } else {
      if (interactive_) std::cerr << '\n';
      return message.empty() ? std::nullopt : std::optional(repaired(message));
    }
  }
}

bool Terminal::interrupted() const { return ctrl_c_pressed; }

void Terminal::write(std::string_view reply) const {
  write_output(isatty(STDOUT_FILENO) == 1 ? printable(reply, "\n\t") : std::string(reply));
}

void Terminal::note(std::string_view line) const { std::cerr << printable(line, "\n") << '\n'; }

}  // namespace moesaic
