#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

// The log writes lines to standard error. This header keeps spdlog, which is slow to compile, in one source
// file.
namespace moesaic::log {

enum class Level { Info, Warning, Error };

void write(Level level, std::string_view message);
void set_minimum_level(Level level);

// After this call a background thread writes the lines, so that a reader that stalls holds nobody up. While 4
// MiB of them wait, further ones are dropped and counted. Call it at most once.
void write_in_background();
// Waits up to a second for the queued lines, and returns whether all are written. exit() does this by itself.
bool flush();

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::Error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace moesaic::log
