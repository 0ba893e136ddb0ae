#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/choice_decoder.h"
#include "server/field.h"
#include "server/served_model.h"

namespace moesaic {

enum class Endpoint { Completions, Chat };

struct Prompt {
  std::vector<TokenId> tokens;
  int max_tokens = 0;
  std::string echo;  // the prompt's text, if the reply is to repeat it
};

// What the reply holds beside the text, and how it is sent.
struct ReplyOptions {
  std::optional<int> logprobs;  // these two count the alternatives to each token
  std::optional<int> prompt_logprobs;
  bool echo = false;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool stream = false;
  bool final_usage = false;
  bool continuous_usage = false;
};

// A request to /v1/completions or /v1/chat/completions, checked and tokenized. Choice i is sample
// i % samples of prompt i / samples.
struct GenerationRequest {
  Endpoint endpoint = Endpoint::Completions;
  std::string id;
  std::vector<Prompt> prompts;
  int samples = 1;
  SamplingParams sampling;
  std::optional<std::uint64_t> seed;
  std::vector<TokenId> stop_tokens;
  TextOptions text;
  ReplyOptions reply;

  std::size_t choice_count() const { return prompts.size() * samples; }
  const Prompt& prompt_of(std::size_t choice) const { return prompts[choice / samples]; }
  std::size_t prompt_tokens() const;  // each prompt counts once
  Request engine_request(std::size_t choice) const;
};

// Throws a 400 ApiError that names the field at fault. `header_id` is the X-Request-Id header.
GenerationRequest read_generation_request(Endpoint endpoint, const Field& body,
                                          std::optional<std::string_view> header_id,
                                          const ServedModel& model);

// Applies vLLM's rule: below 1e-5 is greedy, and anything else is at least 0.01.
float usable_temperature(double temperature);

}  // namespace moesaic
