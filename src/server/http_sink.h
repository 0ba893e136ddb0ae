#pragma once

#include <memory>
#include <vector>

#include "generate/event_sink.h"
#include "server/api_error.h"
#include "server/http/http.h"
#include "server/protocol.h"

namespace moesaic {

inline constexpr std::string_view kEventStreamType = "text/event-stream; charset=utf-8";

// Sends a request's events to its HTTP client, in the encoding of any protocol.
class HttpSink final : public EventSink {
 public:
  HttpSink(std::shared_ptr<const PreparedRequest> request, ProtocolRequest::MakeEncoder make_encoder,
           ErrorShape error_shape, std::shared_ptr<HttpResponder> responder);

  void open() override;
  void write(std::size_t choice, std::vector<ChoiceOutput> outputs) override;
  void finish() override { ending_ = encoder_->finish(); }
  void close() override;
  void fail(const RequestError& error) override;
  void abort() noexcept override { responder_->abort(); }
  std::size_t held_bytes() const override { return encoder_->held_bytes(); }

 private:
  void send_events(TextBlocks& events) const;

  const std::shared_ptr<const PreparedRequest> request_;
  const ProtocolRequest::MakeEncoder make_encoder_;
  const ErrorShape error_shape_;
  const std::shared_ptr<HttpResponder> responder_;
  std::unique_ptr<ReplyEncoder> encoder_;
  bool stream_open_ = false;
  TextBlocks ending_;
};

}  // namespace moesaic
