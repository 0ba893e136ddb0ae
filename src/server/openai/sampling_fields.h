#pragma once

#include "generate/generation_request.h"
#include "generate/text_model.h"
#include "server/field.h"

namespace moesaic {

// Reads the fields that steer the choice of tokens and end the reply into `request.common` and
// `request.text`. Throws a 400 ApiError that names the field at fault.
void read_sampling_fields(const Field& body, const TextModel& model, GenerationRequest& request);

}  // namespace moesaic
