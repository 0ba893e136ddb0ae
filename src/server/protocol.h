#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "generate/events.h"
#include "generate/prepared_request.h"
#include "generate/request.h"
#include "generate/request_error.h"
#include "server/text_blocks.h"

// A protocol is a reader, which turns a body into a ProtocolRequest, and an encoder. Neither knows of HTTP.
namespace moesaic {

// Turns one request's outputs into the bytes of its reply: a whole body, or server-sent events.
class ReplyEncoder {
 public:
  virtual ~ReplyEncoder() = default;

  // Takes a choice's next output. For a stream, it appends the events that are due to `stream`.
  virtual void add(std::size_t choice, const ChoiceOutput& output, TextBlocks& stream) = 0;
  // Estimates the encoded size of the outputs that have been added and not yet written.
  virtual std::size_t held_bytes() const = 0;
  // Returns the whole body, or the events that end the stream.
  virtual TextBlocks finish() = 0;
  // Returns the events that end a stream which has failed.
  virtual std::string failure_events(const RequestError& error) const = 0;
};

struct ProtocolRequest {
  using MakeEncoder = std::function<std::unique_ptr<ReplyEncoder>(std::shared_ptr<const PreparedRequest>)>;

  GenerateRequest request;
  MakeEncoder make_encoder;
};

}  // namespace moesaic
