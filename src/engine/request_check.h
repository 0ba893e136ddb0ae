#pragma once

#include "engine/model_info.h"
#include "sched/request.h"

namespace moesaic {

// Throws an Error if a request would take the engine outside its vocabulary, its context or its buffers. What
// a user may ask for is judged before this, in generate/params.h.
void check_request(const Request& request, const ModelInfo& info);

}  // namespace moesaic
