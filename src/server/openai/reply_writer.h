#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/json.h"
#include "generate/generation_request.h"
#include "server/api_error.h"
#include "server/openai/logprob_writer.h"

namespace moesaic {

// Writes the reply to a GenerationRequest in OpenAI's shapes: whole, or as server-sent events. Both come from
// the same code, so that the joined events equal the whole.
class ReplyWriter {
 public:
  // `request` and `tokenizer` must outlive this object.
  ReplyWriter(const GenerationRequest& request, const Tokenizer& tokenizer, std::string model_name);

  // Gathers the next part of a choice. In chat, every output has `parts`.
  void add(std::size_t index, ChoiceOutput output);
  // This is about the size of the JSON for all that is gathered and not yet written.
  std::size_t gathered_bytes() const { return gathered_bytes_; }

  TextBlocks whole();

  // Appends the events for what has been gathered of a choice, unless `stream_interval` holds that back.
  void write_events(std::size_t index, TextBlocks& events);
  std::string closing_events() const;
  static std::string failure_events(const ApiError& error);

 private:
  struct Generated {
    std::size_t tokens = 0;
    std::size_t reasoning_tokens = 0;
  };

  struct Choice {
    ChoiceOutput output;  // what is gathered, but for the tokens
    std::vector<TokenId> tokens;
    LogprobWriter logprobs;
    std::size_t bytes = 0;  // its part of gathered_bytes()

    bool has_output = false;
    bool written = false;    // in part, at least
    bool has_calls = false;  // that are complete
    Generated generated;
  };

  void write_choice(std::size_t index, TextBlocks& json);
  void write_prompt_fields(std::size_t index, TextBlocks& json);
  void write_opening_event(std::size_t index, TextBlocks& events);
  void close_event(std::size_t index, TextBlocks& events) const;
  Json message(std::size_t choice, ReplyDelta parts) const;
  Json delta(std::size_t choice, const ReplyDelta& parts) const;
  Json total_usage() const;
  Json usage(std::size_t prompt_tokens, std::size_t cached_tokens, const Generated& generated) const;

  const GenerationRequest& request_;
  const std::string envelope_;  // how the reply and each event begin, up to the first choice
  std::vector<Choice> choices_;
  std::size_t gathered_bytes_ = 0;
  // A chat reports its prompt once, from the first choice that has an output.
  std::optional<std::size_t> prompt_owner_;
};

}  // namespace moesaic
