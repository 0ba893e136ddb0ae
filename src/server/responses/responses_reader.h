#pragma once

#include <memory>
#include <vector>

#include "core/json_view.h"
#include "generate/text_model.h"
#include "server/options.h"
#include "server/responses/input_items.h"
#include "server/responses/response_encoder.h"

// These functions read the body of /v1/responses. They throw an Error that names the field at fault.
namespace moesaic {

struct ResponsesRequest {
  GenerateRequest request;
  std::shared_ptr<const ResponseOptions> options;
  std::vector<SharedText> input;  // It is empty unless the response is to be stored.
};

ResponsesRequest read_responses_request(const JsonView& body, const FindResponse& find,
                                        const TextModel& model, const ServerOptions& options);

// Reads only what makes the prompt.
Chat read_responses_chat(const JsonView& body, const FindResponse& find);

}  // namespace moesaic
