#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "server/openai/openai_encoder.h"

namespace moesaic {

// Encodes the reply of /v1/chat/completions, which keeps reasoning, content and tool calls apart.
class ChatEncoder final : public OpenAiEncoder {
 public:
  ChatEncoder(std::shared_ptr<const PreparedRequest> request, const ReplyOptions& options,
              const Tokenizer& tokenizer);

  static ReplyCost cost(const ReplyOptions& options);

 private:
  struct Gathered {
    BlockJoiner blocks;
    TextBlocks logprobs;  // the elements of `logprobs.content`
  };

  std::size_t gather(std::size_t index, const ChoiceOutput& output, bool is_first) override;
  void take_text(std::size_t index, bool is_first, Json& choice) override;
  void take_logprobs(std::size_t index, TextBlocks& json) override;
  void write_opening_events(std::size_t index, TextBlocks& stream) override;
  void extend_whole_reply(TextBlocks& json) override { write_prompt_fields(*prompt_owner_, json); }

  Json message(ReplyDelta parts) const;
  Json delta(const ReplyDelta& parts) const;
  void add_parts(const ReplyDelta& parts, Json& target) const;

  const PreparedPrompt& prompt_;
  std::vector<Gathered> gathered_;  // by choice
  // A chat reports on its prompt once, from the first choice that has an output.
  std::optional<std::size_t> prompt_owner_;
};

}  // namespace moesaic
