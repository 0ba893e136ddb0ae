#pragma once

#include <cstddef>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "core/memory/memory_budget.h"
#include "server/protocol.h"
#include "server/responses/output_item.h"

namespace moesaic {

// The echo is held once, and copied as a Response is put into an event and sent.
inline constexpr std::size_t kEchoCopies = 4;

struct ResponseOptions {
  std::string model_name;
  bool stream = false;
  bool store = false;
  bool background = false;
  bool reasoning = true;
  std::optional<int> logprobs;  // the number of alternatives to each token
  bool tokens_as_ids = false;
  std::string echo;  // the members of a Response that repeat its request, as JSON text without braces
  DeclaredTools tools;
  MemoryLease memory;  // for the echo, and for the input until it is stored
};

// Encodes the reply of /v1/responses: a Response, or the events that build it and end with it.
class ResponseEncoder final : public ReplyEncoder {
 public:
  // `tokenizer` must outlive this object.
  ResponseEncoder(std::shared_ptr<const PreparedRequest> request,
                  std::shared_ptr<const ResponseOptions> options, const Tokenizer& tokenizer);

  void open(TextBlocks& stream) override;
  void add(std::size_t choice, const ChoiceOutput& output, TextBlocks& stream) override;
  std::size_t held_bytes() const override;
  TextBlocks finish() override;
  std::string failure_events(const RequestError& error) override;
  // Ends the response where it is. Returns the events that end a stream.
  std::string cancel();

  // Returns the Response as it stands.
  std::string body() const;
  // Returns the JSON of the array `output`.
  std::string output() const;

 private:
  enum class Status { Queued, InProgress, Completed, Incomplete, Failed, Cancelled };

  void start_item(const BlockStart& start, TextBlocks& stream);
  void add_delta(std::string_view text, TextBlocks& stream);
  void end_item(bool is_whole, TextBlocks& stream);
  std::string take_logprobs(std::string_view text);
  void end(Status status, const char* event, TextBlocks& stream);

  // The event's last member, `key`, has a value that is JSON text already. It has none if `key` is empty.
  void send(TextBlocks& stream, const std::string& type, const Json& fields, std::string_view key = {},
            std::string_view value = {});
  // Returns the fields that say which item and part an event is about.
  Json item_place() const;

  const std::shared_ptr<const PreparedRequest> request_;
  const std::shared_ptr<const ResponseOptions> options_;
  const Tokenizer& tokenizer_;
  const std::time_t created_ = std::time(nullptr);
  std::time_t ended_ = 0;
  Status status_;
  std::string error_ = "null";  // JSON text
  Usage usage_;
  bool is_cut_ = false;  // The reply has reached its limit of tokens.
  std::size_t events_ = 0;

  std::string items_;  // the JSON of the items that have ended, between commas
  std::size_t item_count_ = 0;
  std::optional<OutputItem> item_;     // It is empty between items, and during reasoning that is left out.
  std::vector<ScoredToken> unplaced_;  // These tokens have given no text yet, and are kept only for logprobs.
};

}  // namespace moesaic
