#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"
#include "server/api_error.h"
#include "server/generation_request.h"

namespace moesaic {

// Writes the reply to a GenerationRequest in OpenAI's shapes: whole, or as server-sent events. Both come from
// the same code, so that the joined events equal the whole.
class ReplyWriter {
 public:
  // `request` and `tokenizer` must outlive this object.
  ReplyWriter(const GenerationRequest& request, const Tokenizer& tokenizer, std::string model_name);

  // `outputs` has each choice from start to finish. In chat, every output has `parts`.
  std::string whole(std::span<const ChoiceOutput> outputs);

  // For the next stretch of a choice.
  std::string events(std::size_t choice, const ChoiceOutput& output);
  std::string closing_events() const;
  static std::string failure_events(const ApiError& error);

 private:
  // How much of a choice has been written.
  struct Progress {
    bool started = false;
    bool has_calls = false;
    std::size_t tokens = 0;
    std::size_t cached_tokens = 0;
    std::size_t text_offset = 0;
  };

  Json envelope(Json choices) const;
  Json next_choice(std::size_t choice, const ChoiceOutput& output);
  Json message(std::size_t choice, ReplyDelta parts) const;
  Json delta(std::size_t choice, const ReplyDelta& parts) const;
  void add_prompt_fields(Json& target, std::size_t choice, const ChoiceOutput& output) const;
  std::string choice_event(Json chunk, std::size_t choice) const;
  Json total_usage() const;
  Json usage(std::size_t prompt_tokens, std::size_t cached_tokens, std::size_t completion_tokens) const;

  const GenerationRequest& request_;
  const Tokenizer& tokenizer_;
  const std::string model_name_;
  const std::int64_t created_;
  std::vector<Progress> progress_;
};

}  // namespace moesaic
