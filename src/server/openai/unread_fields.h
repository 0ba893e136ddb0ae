#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "core/json_view.h"

// A request's field that moesaic does not act on is either refused or logged.
namespace moesaic {

// Throws a JsonError for a field of vLLM's or OpenAI's that would change the reply, unless its value asks
// for nothing.
void reject_unsupported_fields(const JsonView& request);

// Logs each other field that has no effect, the first time that it comes. Any thread may use it.
class UnknownFieldLog {
 public:
  void report(std::string_view route, const JsonView& request);

 private:
  void report_keys(std::string_view route, const JsonView& object,
                   std::span<const std::string_view> known_lists);

  std::mutex mutex_;
  std::set<std::string> reported_;
};

}  // namespace moesaic
