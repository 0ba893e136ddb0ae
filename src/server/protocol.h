#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "generate/events.h"
#include "generate/prepared_request.h"
#include "generate/request.h"
#include "generate/request_error.h"
#include "server/http/http.h"
#include "server/text_blocks.h"

// A protocol is a reader, which turns a body into a ProtocolRequest, and an encoder. Neither handles a
// connection.
namespace moesaic {

// The header X-Request-Id wins over a body's `request_id`.
using HeaderId = std::optional<std::string_view>;

// Estimates of a reply's size take a token's text to have this many bytes in JSON.
inline constexpr std::size_t kTokenTextBytes = 12;

// Turns one request's outputs into the bytes of its reply: a whole body, or server-sent events.
class ReplyEncoder {
 public:
  virtual ~ReplyEncoder() = default;

  // Appends the events that open a stream, which are sent before the prompt is read.
  virtual void open(TextBlocks& /*stream*/) {}
  // Takes a choice's next output. For a stream, it appends the events that are due to `stream`.
  virtual void add(std::size_t choice, const ChoiceOutput& output, TextBlocks& stream) = 0;
  // Estimates the encoded size of the outputs that have been added and not yet written.
  virtual std::size_t held_bytes() const = 0;
  // Returns the whole body, or the events that end the stream.
  virtual TextBlocks finish() = 0;
  // Returns the events that end a stream which has failed.
  virtual std::string failure_events(const RequestError& error) = 0;
  // Returns a literal, which an idle stream sends.
  virtual std::string_view keep_alive() const { return kKeepAliveComment; }
};

struct ProtocolRequest {
  using MakeEncoder = std::function<std::unique_ptr<ReplyEncoder>(std::shared_ptr<const PreparedRequest>)>;

  GenerateRequest request;
  MakeEncoder make_encoder;
};

}  // namespace moesaic
