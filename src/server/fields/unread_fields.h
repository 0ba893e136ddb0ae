#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "core/json_view.h"
#include "server/openapi.h"

// A request's field that moesaic does not act on is either refused or logged.
namespace moesaic {

struct UnsupportedField {
  std::string_view name;
  std::string_view neutral_values;  // a JSON array; null is always neutral
};

// Throws a JsonError for a field that would change the reply, unless its value asks for nothing. `more` has a
// protocol's own such fields, beside those of vLLM and of OpenAI's chats.
void reject_unsupported_fields(const JsonView& request, std::span<const UnsupportedField> more = {});

// Logs each field that the OpenAPI description lacks, the first time that it comes. Any thread may use it.
class UnknownFieldLog {
 public:
  void report(std::string_view route, const JsonView& request);

 private:
  void report_keys(std::string_view route, const JsonView& object, const KnownFields& known);

  std::mutex mutex_;
  std::set<std::string> reported_;
};

}  // namespace moesaic
