#include "server/openai/tokenizer_routes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "core/memory/memory_budget.h"
#include "generate/limits.h"
#include "generate/request_error.h"
#include "server/openai/chat_fields.h"

namespace moesaic {
namespace {

std::size_t tokenize_limit(const ServerOptions& options) {
  return std::min(options.max_tokenize_tokens.value_or(SIZE_MAX), limits::kPromptTokens);
}

std::vector<TokenId> tokenize_body(const JsonView& body, const InputProcessor& inputs, std::size_t limit) {
  const std::optional<bool> add_special_tokens = body["add_special_tokens"].boolean();
  if (!body["messages"]) return inputs.tokenize(body["prompt"].required_string(), add_special_tokens, limit);
  if (body["prompt"]) body["prompt"].reject("cannot be given together with `messages`");
  Chat chat = read_template_fields(body);
  read_messages(body, chat);
  return inputs.tokenize(std::move(chat), add_special_tokens, limit);
}

std::string encode_tokens(std::span<const TokenId> tokens, bool with_pieces, const TextModel& model) {
  const Tokenizer& tokenizer = model.tokenizer();
  // An id takes up to 8 bytes, and escaping a piece seldom doubles it.
  std::size_t bytes = 8 * tokens.size();
  for (const TokenId token : with_pieces ? tokens : tokens.first(0))
    bytes += 3 + 2 * tokenizer.piece(token).size();
  const MemoryLease memory(bytes);
  std::string json;
  json.reserve(bytes);
  fmt::format_to(std::back_inserter(json), R"({{"count":{},"max_model_len":{},"tokens":[{}],"token_strs":)",
                 tokens.size(), model.info().max_model_len, fmt::join(tokens, ","));
  if (with_pieces) {
    json += '[';
    for (const TokenId token : tokens) (json += to_text(tokenizer.piece(token))) += ',';
    if (!tokens.empty()) json.pop_back();
  }
  json += with_pieces ? "]}" : "null}";
  return json;
}

}  // namespace

std::string tokenize_reply(const JsonView& body, const InputProcessor& inputs, const ServerOptions& options) {
  const bool with_pieces = body["return_token_strs"].boolean().value_or(false);
  const std::size_t limit = tokenize_limit(options);
  const std::vector<TokenId> tokens = tokenize_body(body, inputs, limit);
  if (tokens.size() > limit)
    body[body["messages"] ? "messages" : "prompt"].reject(fmt::format("has more than {} tokens", limit));
  const MemoryLease memory(sizeof(TokenId) * tokens.capacity());
  return encode_tokens(tokens, with_pieces, inputs.model());
}

std::size_t count_chat_tokens(Chat chat, const InputProcessor& inputs, const ServerOptions& options) {
  const std::string_view field = chat.fields.messages;
  const std::size_t limit = tokenize_limit(options);
  const std::size_t count = inputs.tokenize(std::move(chat), {}, limit).size();
  if (count > limit) reject_field(field, fmt::format("has more than {} tokens", limit));
  return count;
}

std::string detokenize_reply(const JsonView& body, const TextModel& model, const ServerOptions& options) {
  const JsonView field = body["tokens"].required();
  if (field.size() > tokenize_limit(options))
    field.reject(fmt::format("has more than {} ids", tokenize_limit(options)));
  const Tokenizer& tokenizer = model.tokenizer();
  const std::vector<TokenId> tokens =
      field.token_ids(std::max(tokenizer.size(), model.info().vocabulary_size));
  std::size_t bytes = 0;
  for (const TokenId token : tokens) bytes += tokenizer.bytes(token).size();
  if (bytes > limits::kDetokenizedBytes)
    field.reject(fmt::format("come to more than {} bytes", limits::kDetokenizedBytes));

  // An invalid byte becomes U+FFFD, which has three bytes.
  MemoryLease memory(3 * bytes);
  const std::string text = tokenizer.decode(tokens, false);
  // The text is copied, and then written with six bytes for each control character, into a string that
  // doubles.
  const auto controls =
      static_cast<std::size_t>(std::ranges::count_if(text, [](unsigned char c) { return c < ' '; }));
  memory.add(text.size() + 2 * (text.size() + 5 * controls));
  return to_text(Json{{"prompt", text}});
}

}  // namespace moesaic
