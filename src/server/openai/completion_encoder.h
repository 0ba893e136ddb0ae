#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "server/openai/openai_encoder.h"

namespace moesaic {

// Encodes the reply of /v1/completions, which has the raw text and no blocks.
class CompletionEncoder final : public OpenAiEncoder {
 public:
  CompletionEncoder(std::shared_ptr<const PreparedRequest> request, const ReplyOptions& options,
                    const Tokenizer& tokenizer);

  static ReplyCost cost(const ReplyOptions& options);

 private:
  struct Gathered {
    std::string text;
    // The four arrays of `logprobs` are kept as the JSON text of their elements.
    TextBlocks offsets, values, labels, alternatives;
    std::size_t offset = 0;  // in characters
  };

  std::size_t gather(std::size_t index, const ChoiceOutput& output, bool is_first) override;
  void take_text(std::size_t index, bool is_first, Json& choice) override;
  void take_logprobs(std::size_t index, TextBlocks& json) override;
  void extend_first_choice(std::size_t index, TextBlocks& json) override { write_prompt_fields(index, json); }

  // Both functions return the number of bytes that they add.
  std::size_t add_logprob(const ScoredToken& scored, Gathered& gathered) const;
  std::size_t add_position(TokenId token, const Json& value, const Json& alternatives,
                           Gathered& gathered) const;

  std::vector<Gathered> gathered_;  // by choice
};

}  // namespace moesaic
