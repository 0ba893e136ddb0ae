#include "text/parsers/parser_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "text/parsers/formats.h"

namespace moesaic {
namespace {

using Names = std::vector<std::string_view>;

Names names_of(const auto& formats) {
  Names names;
  for (const auto& format : formats) {
    if (std::ranges::find(names, format.name) == names.end()) names.push_back(format.name);
  }
  return names;
}

void check(std::string_view flag, std::string_view name, const Names& known) {
  if (std::ranges::find(known, name) != known.end()) return;
  fail("{}: there is no parser '{}'; the known ones are {}", flag, name, fmt::join(known, ", "));
}

}  // namespace

Names reasoning_parser_names() { return names_of(kReasoningFormats); }
Names tool_parser_names() { return names_of(kCallFormats); }

void check_reasoning_parser(std::string_view name) {
  check("--reasoning-parser", name, reasoning_parser_names());
}
void check_tool_parser(std::string_view name) { check("--tool-call-parser", name, tool_parser_names()); }

}  // namespace moesaic
