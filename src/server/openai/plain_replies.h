#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "server/api_error.h"
#include "server/http/http.h"

// The replies of every route that does not generate.
namespace moesaic {

class TextModel;
class Tokenizer;

// How the model is listed and addressed.
struct ModelCard {
  std::vector<std::string> names;  // requests may use any; replies carry the first
  std::string root;                // MODEL as it was typed
  std::int64_t created = 0;        // Unix time
};

HttpResponse unauthorized_reply();
HttpResponse version_reply();
HttpResponse models_reply(const ModelCard& card, int max_model_len);
HttpResponse load_reply(int open_requests, const TextModel& model);
// Reads the tokenizer's files again.
HttpResponse tokenizer_info_reply(const TextModel& model);
HttpResponse tokenize_reply(std::span<const TokenId> tokens, bool with_pieces, const Tokenizer& tokenizer,
                            int max_model_len);
HttpResponse detokenize_reply(std::string_view text);

}  // namespace moesaic
