#pragma once

#include "server/api_error.h"

namespace moesaic {

// Returns an error whose body has the shape of Anthropic's API.
HttpResponse anthropic_error_reply(const ApiError& error);

}  // namespace moesaic
