#pragma once

#include "engine/model_info.h"
#include "sched/request.h"

namespace moesaic {

// Throws an Error, which names the field as the HTTP API does, unless the model can serve the request.
void check_request(const Request& request, const ModelInfo& info);

}  // namespace moesaic
