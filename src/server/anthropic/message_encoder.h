#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "core/json.h"
#include "server/protocol.h"

namespace moesaic {

struct MessageOptions {
  std::string model_name;
  bool stream = false;
  bool streams_calls = false;  // A call's input is sent as it comes, and not once it is whole.
  int max_tokens = 0;          // as the request gave it
  int max_model_len = 0;
};

// Encodes the reply of /v1/messages: a Message, or the events that build it.
class MessageEncoder final : public ReplyEncoder {
 public:
  MessageEncoder(std::shared_ptr<const PreparedRequest> request, MessageOptions options);

  void open(TextBlocks& stream) override;
  void add(std::size_t choice, const ChoiceOutput& output, TextBlocks& stream) override;
  std::size_t held_bytes() const override { return content_.size() + text_.size(); }
  TextBlocks finish() override;
  std::string failure_events(const RequestError& error) override;
  std::string_view keep_alive() const override { return "event: ping\ndata: {\"type\":\"ping\"}\n\n"; }

 private:
  bool sends_as_it_comes(BlockKind kind) const;
  void end_block(bool broke_off, TextBlocks& stream);
  // Writes a block that has been held until its end.
  void write_block(const BlockStart& start, std::string_view text, TextBlocks& stream);
  void send_start(const BlockStart& start, TextBlocks& stream) const;
  void send_delta(BlockKind kind, std::string_view text, TextBlocks& stream) const;
  void send_stop(BlockKind kind, TextBlocks& stream);

  Json envelope() const;
  Json stop_fields() const;
  Json usage_json() const;

  const std::shared_ptr<const PreparedRequest> request_;
  const MessageOptions options_;
  BlockStart block_{.kind = BlockKind::Text};  // the latest block
  std::string text_;                           // of that block, if it is held
  std::size_t blocks_ = 0;                     // that have been written
  TextBlocks content_;                         // the elements of a whole reply's `content`
  bool has_call_ = false;
  Finish finish_;
  Usage usage_;
};

}  // namespace moesaic
