#pragma once

#include <string>
#include <string_view>

namespace moesaic {

// These return the values of --reasoning-parser and --tool-call-parser, separated by commas.
std::string reasoning_parser_names();
std::string tool_parser_names();

// These throw an Error that names the flag and lists the known parsers, unless `name` is one of them.
void check_reasoning_parser(std::string_view name);
void check_tool_parser(std::string_view name);

}  // namespace moesaic
