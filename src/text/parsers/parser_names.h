#pragma once

#include <string_view>
#include <vector>

namespace moesaic {

// The values of --reasoning-parser and --tool-call-parser.
std::vector<std::string_view> reasoning_parser_names();
std::vector<std::string_view> tool_parser_names();

// These throw an Error that names the flag and lists the known parsers, unless `name` is one of them.
void check_reasoning_parser(std::string_view name);
void check_tool_parser(std::string_view name);

}  // namespace moesaic
