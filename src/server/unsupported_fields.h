#pragma once

#include "server/field.h"

namespace moesaic {

// Throws a 400 ApiError for a field that vLLM honours and this server does not, unless its value asks for
// nothing.
void reject_unsupported_fields(const Field& request);

}  // namespace moesaic
