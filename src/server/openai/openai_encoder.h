#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "server/protocol.h"

namespace moesaic {

// Says what a reply holds beside the text, and how it is sent.
struct ReplyOptions {
  std::string model_name;
  // Both logprob fields count the alternatives to each token.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool echo = false;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool cached_tokens = false;
  bool reasoning_tokens = false;
  bool stream = false;
  std::size_t stream_interval = 1;  // An event has this many tokens, unless it is a choice's first or last.
  bool prompt_text = false;
  bool final_usage = false;
  bool continuous_usage = false;
  bool reasoning = true;
};

// Encodes what the replies of completions and chats share: the envelope, the choices, the usage and the
// stream. A whole reply and its events come from the same code, so the joined events equal the whole.
// Logprobs are kept as JSON text, which takes a fraction of the memory of a JSON value.
class OpenAiEncoder : public ReplyEncoder {
 public:
  void add(std::size_t index, const ChoiceOutput& output, TextBlocks& stream) final;
  std::size_t held_bytes() const final { return held_bytes_; }
  TextBlocks finish() final;
  std::string failure_events(const RequestError& error) final;

 protected:
  // `object` is the reply's type. `tokenizer` must outlive this object.
  OpenAiEncoder(std::shared_ptr<const PreparedRequest> request, ReplyOptions options,
                const Tokenizer& tokenizer, const char* object);

  // Keeps the text and the logprobs of an output. Returns the size of the JSON that it has added, without the
  // text.
  virtual std::size_t gather(std::size_t index, const ChoiceOutput& output, bool is_first) = 0;
  // take_text() and take_logprobs() write what has been gathered of a choice, and forget it. The second is
  // called only if the request asks for logprobs.
  virtual void take_text(std::size_t index, bool is_first, Json& choice) = 0;
  virtual void take_logprobs(std::size_t index, TextBlocks& json) = 0;
  // A subclass may add events before a choice's first, keys to a choice's first object, and keys to a whole
  // reply.
  virtual void write_opening_events(std::size_t /*index*/, TextBlocks& /*stream*/) {}
  virtual void extend_first_choice(std::size_t /*index*/, TextBlocks& /*json*/) {}
  virtual void extend_whole_reply(TextBlocks& /*json*/) {}

  // `logprob_bytes` is the usual size of one logprob in the subclass's JSON.
  static ReplyCost shared_cost(const ReplyOptions& options, std::size_t logprob_bytes);
  // Keeps the prompt's logprobs until write_prompt_fields(). Returns the size of those fields.
  std::size_t gather_prompt(std::size_t index, std::span<const ScoredToken> scored);
  void write_prompt_fields(std::size_t index, TextBlocks& json);
  // Between open_event() and close_event(), the caller writes the choice and the closing bracket of
  // `choices`.
  void open_event(TextBlocks& stream) const;
  void close_event(std::size_t index, TextBlocks& stream) const;
  // Returns how logprobs name a token.
  std::string label(TokenId token) const;

  const std::shared_ptr<const PreparedRequest> request_;
  const ReplyOptions options_;
  const Tokenizer& tokenizer_;

 private:
  struct Choice {
    std::vector<TokenId> tokens;
    TextBlocks prompt_logprobs;
    std::optional<Finish> finish;
    Usage usage;
    std::size_t held_bytes = 0;
    bool has_output = false;
    bool written = false;  // At least a part of the choice has been written.
  };

  void write_choice(std::size_t index, TextBlocks& json);
  Json prompt_logprob_entry(const ScoredToken& scored) const;
  Usage total_usage() const;
  std::string usage_json(const Usage& usage) const;

  const std::string envelope_;  // The reply and each event begin with the envelope, up to the first choice.
  std::vector<Choice> choices_;
  std::size_t held_bytes_ = 0;
};

// Appends to `elements`, which holds an array's elements between commas. Returns the number of bytes added.
std::size_t add_element(TextBlocks& elements, const Json& element);
// Appends `before` and the array of `elements` to `json`, and leaves `elements` empty.
void take_array(TextBlocks& json, std::string_view before, TextBlocks& elements);

}  // namespace moesaic
