#include <cstddef>
#include <string>

#include "core/error.h"
#include "core/threads/work_guard.h"

// XGrammar calls these hooks. The last two replace its own logging, which would print users' text.
namespace xgrammar {

void SpendWork(std::size_t bytes) { moesaic::spend_work(bytes); }

void KeepBytes(std::size_t bytes) {
  if (moesaic::WorkGuard* guard = moesaic::WorkGuard::current()) guard->keep(bytes);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (moesaic::WorkGuard* guard = moesaic::WorkGuard::current()) guard->warn(message);
}

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw moesaic::Error(message);
}

}  // namespace xgrammar
