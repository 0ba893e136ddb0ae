#pragma once

#include <cstddef>

#include "generate/generation_request.h"

// Estimates, in bytes, of what a generation request takes from the memory budget after it has been read.
namespace moesaic::request_memory {

// The blocks of a reply are not all full, and an event is copied as it is sent.
inline constexpr std::size_t kReplyCopies = 2;

// This is what its choices hold from their submission to their end.
std::size_t of_choices(const GenerationRequest& request);
// This is what one more choice holds once it runs.
std::size_t of_running_choice(const GenerationRequest& request, const Prompt& prompt);
// This is for the updates that wait between the engine and the reply.
std::size_t of_update(const RequestUpdate& update);

// This is the size of the JSON that an update adds to the reply.
std::size_t json_of(const GenerationRequest& request, const RequestUpdate& update);
// This is what is set aside for the reply before it starts, so that a request that cannot fit is refused at
// once. `max_tokens` is often the whole context, so a reply that may end earlier pays for its later tokens as
// they come.
std::size_t of_reply(const GenerationRequest& request);

}  // namespace moesaic::request_memory
