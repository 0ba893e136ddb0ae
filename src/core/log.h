#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

// Lines on standard error. This header keeps spdlog, which is slow to compile, in one source file.
namespace moesaic::log {

enum class Level { Info, Warning, Error };

void write(Level level, std::string_view message);
void set_minimum_level(Level level);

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
