#pragma once

#include <string_view>

#include "text/jinja/syntax/tree.h"

namespace moesaic::jinja {

// Throws an Error that names the line.
Body parse(std::string_view source);

}  // namespace moesaic::jinja
