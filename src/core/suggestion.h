#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// Returns a text such as "; did you mean serve?" to end a message with, or an empty one if `typed` is like
// none of the choices. It is like a choice if a few edits turn it into that, or if one begins the other.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& choices);
// Takes the choices as a message lists them, with ", " between them.
std::string did_you_mean(std::string_view typed, std::string_view listed);

}  // namespace moesaic
