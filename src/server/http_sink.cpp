#include "server/http_sink.h"

#include "server/api_error.h"

namespace moesaic {

void HttpSink::open() {
  encoder_ = make_encoder_(request_);
  if (!request_->reply_cost.is_streamed) return;
  responder_->open_stream("text/event-stream; charset=utf-8");
  stream_open_ = true;
}

void HttpSink::write(std::size_t choice, std::vector<ChoiceOutput> outputs) {
  TextBlocks events;
  for (ChoiceOutput& output : outputs) encoder_->add(choice, std::move(output), events);
  if (!events.empty()) responder_->write(events.take_joined());
}

void HttpSink::close() {
  if (stream_open_) return responder_->close_stream(ending_.take_joined());
  responder_->send({.more_body = ending_.take_blocks()});
}

void HttpSink::fail(const RequestError& error) {
  if (stream_open_) return responder_->close_stream(encoder_->failure_events(error));
  responder_->send(error_reply(ApiError(error)));
}

}  // namespace moesaic
