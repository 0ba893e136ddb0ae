#pragma once

#include "core/json.h"
#include "text/jinja/value.h"

namespace moesaic::jinja {

// What Python's `json.loads` would give.
Value from_json(const Json& json);

}  // namespace moesaic::jinja
