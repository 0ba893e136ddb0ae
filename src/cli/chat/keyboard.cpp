#include "cli/chat/keyboard.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>

#include "core/text.h"

namespace moesaic {
namespace {

constexpr std::string_view kPasteStart = "\x1b[200~";
constexpr std::string_view kPasteEnd = "\x1b[201~";
constexpr std::string_view kAltEnter = "\x1b\r";

// Another thread may take a signal, and then nothing breaks off the wait for a key.
constexpr std::chrono::milliseconds kKeyWait{200};
// The pieces of a paste follow each other sooner than this, and a person's keys do not.
constexpr std::chrono::milliseconds kPastePause{20};

}  // namespace

std::optional<Keyboard::Input> Keyboard::read() {
  do {
    if (std::optional<Input> input = take_input()) return input;
  } while (receive(kKeyWait));
  return closed_ ? std::optional<Input>(Closed{}) : std::nullopt;
}

void Keyboard::read_ahead() {
  if (!receive(std::chrono::milliseconds(0))) return;
  while (receive(kPastePause)) continue;
}

// Returns whether any bytes came.
bool Keyboard::receive(std::chrono::milliseconds patience) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, static_cast<int>(patience.count())) <= 0) return false;
  std::array<char, 4096> bytes{};
  const ssize_t size = ::read(STDIN_FILENO, bytes.data(), bytes.size());
  closed_ = size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN);
  if (size > 0) assembler_.push({bytes.data(), static_cast<std::size_t>(size)}, pending_);
  return size > 0;
}

std::optional<Keyboard::Input> Keyboard::take_input() {
  if (kPasteStart.starts_with(pending_)) return std::nullopt;
  if (pending_.starts_with(kPasteStart)) {
    const std::size_t end = pending_.find(kPasteEnd);
    if (end == std::string::npos) return std::nullopt;
    pending_.erase(0, kPasteStart.size());
    return take_paste(end - kPasteStart.size(), kPasteEnd.size());
  }
  if (pending_.starts_with(kAltEnter)) {
    pending_.erase(0, kAltEnter.size());
    return Paste{"\n"};
  }
  if (starts_unmarked_paste()) return take_paste(pending_.size());
  const utf8::Character key = utf8::first(pending_);
  pending_.erase(0, key.size);
  return key.code;
}

// Some terminals never mark a paste. A line break that more text follows at
// once is then the only sign of one.
bool Keyboard::starts_unmarked_paste() {
  if (pending_.front() != '\r' && pending_.front() != '\n') return false;
  while (receive(kPastePause)) continue;
  const auto is_editing_key = [](unsigned char byte) {
    return std::iscntrl(byte) != 0 && std::isspace(byte) == 0;
  };
  return !trim(pending_).empty() && std::ranges::none_of(pending_, is_editing_key);
}

Keyboard::Paste Keyboard::take_paste(std::size_t size, std::size_t mark_size) {
  Paste paste;
  char previous = 0;
  for (const char byte : std::string_view(pending_).substr(0, size)) {
    if (byte != '\n' || previous != '\r') paste.text += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  pending_.erase(0, size + mark_size);
  return paste;
}

}  // namespace moesaic
