#pragma once

#include <string>

namespace moesaic {

// Returns a URL as it may be logged, without its user, its password or its query, which often holds a
// signature. A path, which has no "://", is returned as it is.
std::string without_secrets(const std::string& place);

}  // namespace moesaic
