#pragma once

#include <cstddef>

namespace moesaic {

struct PreparedPrompt;
struct PreparedRequest;
struct RequestUpdate;

// Says what a client's encoding of a reply costs, so that the memory can be set aside for it.
struct ReplyCost {
  bool is_streamed = false;  // A streamed reply is never held whole.
  std::size_t token_bytes = 0;
  std::size_t prompt_token_bytes = 0;
  bool repeats_prompt = false;  // Each sample reports on its prompt, and not only the first.
};

// These functions estimate the bytes that a prepared request takes from the memory budget.
namespace request_memory {

// A reply counts twice, since its blocks are not all full and an event is copied as it is sent.
inline constexpr std::size_t kReplyCopies = 2;

// Returns what a request's choices hold from their submission to their end.
std::size_t of_choices(const PreparedRequest& request);
// Returns what a choice holds in addition while it runs.
std::size_t of_running_choice(const PreparedRequest& request, const PreparedPrompt& prompt);
// Returns what an update holds while it waits between the engine and the decoder.
std::size_t of_update(const RequestUpdate& update);
// Returns what an update adds to the encoded reply.
std::size_t of_encoded_update(const ReplyCost& cost, const RequestUpdate& update);
// Returns what is set aside for the reply before it starts, so that a request that cannot fit is refused at
// once. `max_tokens` is often the whole context, so a reply that may end earlier pays for its later tokens as
// they come.
std::size_t of_reply(const PreparedRequest& request);

}  // namespace request_memory
}  // namespace moesaic
