#pragma once

#include <string>
#include <string_view>

#include "core/json.h"
#include "server/text_blocks.h"

// The large values of a reply are kept as JSON text, which takes a fraction of the memory of a JSON value.
// These functions join such texts.
namespace moesaic {

// Returns the text of an object that is not empty, without its closing brace.
std::string open_object(const Json& object);
// Returns the text of such an object with one more member, whose value is JSON text already.
std::string with_member(const Json& object, std::string_view key, std::string_view value);

// Appends a server-sent event that has a name. `data` must be a single line.
void add_named_event(TextBlocks& stream, std::string_view name, std::string_view data);

}  // namespace moesaic
