#pragma once

#include "core/json_view.h"
#include "generate/text_model.h"
#include "server/options.h"
#include "server/protocol.h"

namespace moesaic {

// Reads the body of /v1/messages. Throws an Error that names the field at fault.
ProtocolRequest read_messages_request(const JsonView& body, HeaderId header_id, const TextModel& model,
                                      const ServerOptions& options);

}  // namespace moesaic
