#pragma once

#include <string>

#include "tools/inspect/preflight.h"

namespace moesaic {

// The report for a terminal, with long lists cut short. It has no final newline.
std::string to_text(const Preflight& preflight);

}  // namespace moesaic
