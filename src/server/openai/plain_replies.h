#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/http/http.h"

// These functions make the replies of the routes that read no body.
namespace moesaic {

class TextModel;

// Says how the model is listed and addressed.
struct ModelCard {
  std::vector<std::string> names;  // Requests may use any name, and replies carry the first.
  std::string root;                // MODEL as it was typed
  std::int64_t created = 0;        // Unix time
  int max_model_len = 0;
};

HttpResponse version_reply();
// With `for_anthropic`, a model also has the fields that Anthropic's clients read.
HttpResponse models_reply(const ModelCard& card, bool for_anthropic);
HttpResponse model_reply(const ModelCard& card, const std::string& name, bool for_anthropic);
HttpResponse load_reply(int open_requests, const TextModel& model);
// Reads the tokenizer's files again.
HttpResponse tokenizer_info_reply(const TextModel& model);
HttpResponse expert_load_reply(const TextModel& model);

}  // namespace moesaic
