#include "text/parsers/parser_names.h"

#include "core/error.h"
#include "core/suggestion.h"
#include "text/parsers/formats.h"

namespace moesaic {
namespace {

// Formats that share a name are neighbours.
std::string names_of(const auto& formats) {
  std::string names(formats[0].name);
  for (std::size_t i = 1; i < formats.size(); ++i) {
    if (formats[i].name != formats[i - 1].name) names.append(", ").append(formats[i].name);
  }
  return names;
}

void check(std::string_view flag, std::string_view name, const auto& formats) {
  for (const auto& format : formats) {
    if (format.name == name) return;
  }
  // A suggestion would offer the parser of an older model, which cannot read these.
  if (name == "deepseek_v41" || name == "kimi_k3") fail("{}: the parser '{}' is not supported", flag, name);
  fail("{}: there is no parser '{}'; the known ones are {}{}", flag, name, names_of(formats),
       did_you_mean(name, names_of(formats)));
}

}  // namespace

std::string reasoning_parser_names() { return names_of(kReasoningFormats); }
std::string tool_parser_names() { return names_of(kCallFormats); }

void check_reasoning_parser(std::string_view name) { check("--reasoning-parser", name, kReasoningFormats); }
void check_tool_parser(std::string_view name) { check("--tool-call-parser", name, kCallFormats); }

}  // namespace moesaic
