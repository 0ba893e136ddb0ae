#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace moesaic::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger created("moesaic", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    created.set_pattern("%Y-%m-%d %H:%M:%S %^%l%$ %v");
    return created;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  switch (level) {
    case Level::Info: return spdlog::level::info;
    case Level::Warning: return spdlog::level::warn;
    case Level::Error: break;
  }
  return spdlog::level::err;
}

}  // namespace

void write(Level level, std::string_view message) { logger().log(to_spdlog(level), message); }

void set_minimum_level(Level level) { logger().set_level(to_spdlog(level)); }

}  // namespace moesaic::log
