#pragma once

#include <string>

#include "tools/inspect/preflight.h"

namespace moesaic {

// These return what `moesaic inspect` prints, without the final newline. The text cuts long lists short.
std::string to_text(const Preflight& preflight);
std::string to_json(const Preflight& preflight);
// Returns the text's last line, which says whether the model will open, and whether it will fit.
std::string verdict(const Preflight& preflight);

}  // namespace moesaic
