#include "server/http_sink.h"

#include <utility>

namespace moesaic {

HttpSink::HttpSink(std::shared_ptr<const PreparedRequest> request, ProtocolRequest::MakeEncoder make_encoder,
                   ErrorShape error_shape, std::shared_ptr<HttpResponder> responder)
    : request_(std::move(request)),
      make_encoder_(std::move(make_encoder)),
      error_shape_(error_shape),
      responder_(std::move(responder)) {}

// The encoder is made only here, once the request has been granted its memory.
void HttpSink::open() {
  encoder_ = make_encoder_(request_);
  if (!request_->reply_cost.is_streamed) return;
  TextBlocks events;
  encoder_->open(events);
  responder_->open_stream(kEventStreamType, encoder_->keep_alive());
  stream_open_ = true;
  send_events(events);
}

void HttpSink::write(std::size_t choice, std::vector<ChoiceOutput> outputs) {
  TextBlocks events;
  for (const ChoiceOutput& output : outputs) encoder_->add(choice, output, events);
  send_events(events);
}

void HttpSink::close() {
  if (stream_open_) return responder_->close_stream(ending_.take_joined());
  responder_->send({.more_body = ending_.take_blocks()});
}

void HttpSink::fail(const RequestError& error) {
  if (stream_open_) return responder_->close_stream(encoder_->failure_events(error));
  responder_->send(error_shape_(ApiError(error)));
}

void HttpSink::send_events(TextBlocks& events) const {
  if (!events.empty()) responder_->write(events.take_joined());
}

}  // namespace moesaic
