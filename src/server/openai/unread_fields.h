#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "server/field.h"

// The fields of a request that moesaic does not act on. None passes in silence.
namespace moesaic {

// Throws a 400 ApiError for a field of vLLM's or OpenAI's that would change the reply, unless its value asks
// for nothing.
void reject_unsupported_fields(const Field& request);

// Logs each other field that has no effect, the first time that it comes. May be used from any thread.
class UnknownFieldLog {
 public:
  void report(std::string_view route, const Field& request);

 private:
  void report_keys(std::string_view route, const Field& object,
                   std::span<const std::string_view> known_lists);

  std::mutex mutex_;
  std::set<std::string> reported_;
};

}  // namespace moesaic
