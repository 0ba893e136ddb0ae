#include "server/openai/prompt_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/memory/memory_budget.h"
#include "generate/limits.h"

namespace moesaic {
namespace {

constexpr int kDefaultCompletionTokens = 16;

bool read_keeps_start(const Field& side) {
  const std::string word = side.string().value_or("left");
  if (word != "left" && word != "right") side.reject(R"(must be "left" or "right")");
  return word == "right";
}

}  // namespace

PromptReader::PromptReader(const Field& body, const TextModel& model, const GenerationRequest& request)
    : body_(body),
      model_(model),
      request_(request),
      chat_(request.endpoint == Endpoint::Chat),
      frame_(prompt_frame(body["add_special_tokens"].boolean(), chat_)),
      length_field_(body[chat_ && body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"]),
      max_tokens_(length_field_.integer(request.reply.echo ? 0 : 1)),
      kept_tokens_(read_truncation()),
      keeps_start_(read_keeps_start(body["truncation_side"])) {}

std::optional<std::size_t> PromptReader::read_truncation() const {
  const Field field = body_["truncate_prompt_tokens"];
  const int context = model_.info().max_model_len;
  const std::optional<int> count = field.integer(-1, context);
  if (count == 0) field.reject("must not be 0");
  if (count == -1) return std::max(context - max_tokens_.value_or(1), 1);
  return count;
}

Prompt PromptReader::read_chat(const PromptText& rendered) const {
  const Field messages = body_["messages"];
  const std::string_view text = text_to_tokenize(messages, rendered.text);
  return fit(messages, encode_prompt(model_.tokenizer(), text, frame_, tokenizing_limit(), rendered.breaker),
             frame_);
}

std::vector<Prompt> PromptReader::read_batch() const {
  const Field field = body_["prompt"].required();
  if (!field.is_array() || !(field.at(0).is_string() || field.at(0).is_array())) return {read_one(field)};
  if (field.size() * request_.samples > limits::kChoices) {
    field.reject(fmt::format("and `n` ask for more than {} choices", limits::kChoices));
  }
  std::vector<Prompt> prompts;
  MemoryLease memory;
  std::size_t tokens = 0;
  for (std::size_t i = 0; i < field.size(); ++i) {
    const Prompt& prompt = prompts.emplace_back(read_one(field.at(i)));
    check_total(field, tokens += prompt.tokens.size());
    memory.add(sizeof(TokenId) * prompt.tokens.capacity() + prompt.echo.size());
  }
  return prompts;
}

Prompt PromptReader::read_one(const Field& field) const {
  if (!field.is_string() && !field.is_array()) field.reject("must be a string or an array of token ids");
  std::optional<std::string> text;
  if (field.is_string()) {
    text = field.string();
    if (text->empty()) field.reject("must not be empty");
  }
  std::vector<TokenId> tokens =
      text ? encode_prompt(model_.tokenizer(), text_to_tokenize(field, *text), frame_, tokenizing_limit())
           : field.token_ids(model_.info().vocabulary_size);
  const bool whole = tokens.size() <= kept_tokens_.value_or(tokens.size());
  Prompt prompt = fit(field, std::move(tokens), text ? frame_ : PromptFrame::None);
  if (request_.reply.echo) {
    prompt.echo = text && whole ? std::move(*text) : model_.tokenizer().decode(prompt.tokens, false);
  }
  return prompt;
}

// Only a text whose end is kept must be tokenized past what the context holds.
std::size_t PromptReader::tokenizing_limit() const {
  if (!kept_tokens_) return static_cast<std::size_t>(model_.info().max_model_len);
  return keeps_start_ ? *kept_tokens_ : limits::kPromptTokens;
}

void PromptReader::check_total(const Field& field, std::size_t tokens) const {
  if (tokens * request_.samples > limits::kPromptTokens)
    field.reject(fmt::format("and `n` come to more than {} prompt tokens", limits::kPromptTokens));
}

// Refuses a text that cannot fit, or cuts off what truncation is sure to drop. The spare tokens keep the cut
// from changing those that stay.
std::string_view PromptReader::text_to_tokenize(const Field& field, std::string_view text) const {
  constexpr std::size_t kSpareTokens = 256;
  const std::size_t token_bytes = model_.longest_token_bytes();
  if (!kept_tokens_) {
    if (text.size() > token_bytes * model_.info().max_model_len)
      overflow(field, fmt::format("the prompt has {} bytes", text.size()));
    return text;
  }
  const std::size_t bytes = std::min(text.size(), token_bytes * (*kept_tokens_ + kSpareTokens));
  return keeps_start_ ? text.substr(0, utf8::character_start(text, bytes))
                      : text.substr(utf8::character_start(text, text.size() - bytes));
}

// As in vLLM, a BOS or EOS that the tokenizer has added stays, if there is room.
std::vector<TokenId> PromptReader::truncate(std::span<const TokenId> tokens, PromptFrame frame) const {
  const std::span<const TokenId> part =
      keeps_start_ ? tokens.first(*kept_tokens_) : tokens.last(*kept_tokens_);
  std::vector kept(part.begin(), part.end());
  const auto& [before, after] = model_.tokenizer().frame();
  const std::size_t closing = frame == PromptFrame::Whole ? after.size() : 0;
  if (frame != PromptFrame::None && before.size() + closing <= kept.size()) {
    if (!keeps_start_) std::ranges::copy(before, kept.begin());
    std::ranges::copy_backward(std::span(after).first(closing), kept.end());
  }
  return kept;
}

Prompt PromptReader::fit(const Field& field, std::vector<TokenId> tokens, PromptFrame frame) const {
  const ModelInfo& info = model_.info();
  if (tokens.empty()) field.reject("must not be empty");
  if (kept_tokens_ && tokens.size() > *kept_tokens_) {
    if (!keeps_start_ && tokens.size() > limits::kPromptTokens)
      field.reject(fmt::format("has more than {} tokens before it is truncated", limits::kPromptTokens));
    tokens = truncate(tokens, frame);
  }
  if (std::ranges::max(tokens) >= info.vocabulary_size) field.reject("has a token that the model lacks");

  const int room = info.max_model_len - static_cast<int>(tokens.size());
  if (room < std::min(max_tokens_.value_or(1), 1)) {
    overflow(field, fmt::format("the prompt has at least {} tokens, which leaves none for the reply",
                                tokens.size()));
  }
  if (max_tokens_ > room) {
    overflow(length_field_,
             fmt::format("the prompt's {} tokens leave {}, not {}", tokens.size(), room, *max_tokens_));
  }
  check_total(field, tokens.size());
  const int fallback = chat_ ? info.default_max_tokens.value_or(room) : kDefaultCompletionTokens;
  const int max_tokens = std::min({max_tokens_.value_or(fallback), room, info.max_new_tokens.value_or(room)});
  if (request_.common.min_tokens > max_tokens) {
    body_["min_tokens"].reject(fmt::format("must not be above `max_tokens`, which is {}", max_tokens));
  }
  return {.tokens = std::move(tokens), .max_tokens = max_tokens};
}

// Clients recognize this fault by the words "maximum context length is N tokens".
void PromptReader::overflow(const Field& field, std::string_view detail) const {
  field.reject(fmt::format("does not fit: this model's maximum context length is {} tokens, and {}",
                           model_.info().max_model_len, detail));
}

}  // namespace moesaic
