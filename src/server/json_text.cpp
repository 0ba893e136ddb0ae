#include "server/json_text.h"

#include <fmt/core.h>

namespace moesaic {

std::string open_object(const Json& object) {
  std::string json = to_text(object);
  json.pop_back();
  return json;
}

std::string with_member(const Json& object, std::string_view key, std::string_view value) {
  return fmt::format(R"({},"{}":{}}})", open_object(object), key, value);
}

void add_named_event(TextBlocks& stream, std::string_view name, std::string_view data) {
  ((((stream += "event: ") += name) += "\ndata: ") += data) += "\n\n";
}

}  // namespace moesaic
