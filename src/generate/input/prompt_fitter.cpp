#include "generate/input/prompt_fitter.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/json_view.h"
#include "core/memory/memory_budget.h"
#include "core/utf8.h"
#include "generate/limits.h"
#include "generate/request.h"
#include "generate/request_error.h"
#include "generate/text_model.h"

namespace moesaic {
namespace {

std::optional<std::size_t> count_kept_tokens(const GenerateParams& params, int max_model_len) {
  if (params.truncate_prompt_tokens == -1) return std::max(max_model_len - params.max_tokens.value_or(1), 1);
  return params.truncate_prompt_tokens;
}

}  // namespace

PromptFitter::PromptFitter(const TextModel& model, const GenerateParams& params)
    : model_(model), params_(params), kept_tokens_(count_kept_tokens(params, model.info().max_model_len)) {}

std::vector<PreparedPrompt> PromptFitter::fit_prompts(std::vector<Prompt> prompts) const {
  if (prompts.empty()) reject_field("prompt", "must not be empty");
  if (prompts.size() * params_.n > limits::kChoices)
    reject_field("prompt", fmt::format("and `n` ask for more than {} choices", limits::kChoices));
  std::vector<PreparedPrompt> fitted;
  MemoryLease memory;
  std::size_t tokens = 0;
  for (Prompt& prompt : prompts) {
    const PreparedPrompt& added = fitted.emplace_back(fit_prompt(std::move(prompt)));
    check_total("prompt", tokens += added.tokens.size());
    memory.add(sizeof(TokenId) * added.tokens.capacity() + added.echo.size());
  }
  return fitted;
}

PreparedPrompt PromptFitter::fit_chat(std::string_view field, const PromptText& rendered) const {
  const PromptFrame frame = prompt_frame(params_.add_special_tokens, true);
  return fit(field, tokenize(field, rendered.text, frame, rendered.breaker), frame, params_.max_tokens);
}

PreparedPrompt PromptFitter::fit_prompt(Prompt prompt) const {
  std::string* const text = std::get_if<std::string>(&prompt.content);
  const PromptFrame frame = text ? prompt_frame(params_.add_special_tokens, false) : PromptFrame::None;
  std::vector<TokenId> tokens;
  if (text) {
    if (text->empty()) reject_field(prompt.field, "must not be empty");
    tokens = tokenize(prompt.field, *text, frame);
  } else {
    tokens = std::move(std::get<std::vector<TokenId>>(prompt.content));
    check_token_ids(prompt.field, tokens, model_.info().vocabulary_size);
  }
  const bool is_whole = tokens.size() <= kept_tokens_.value_or(tokens.size());
  PreparedPrompt fitted = fit(prompt.field, std::move(tokens), frame,
                              params_.max_tokens.value_or(GenerationDefaults::kCompletionTokens));
  if (params_.echo)
    fitted.echo = text && is_whole ? std::move(*text) : model_.tokenizer().decode(fitted.tokens, false);
  return fitted;
}

// Tokenizes no more than the context calls for: it refuses a text that cannot fit, and cuts off what
// truncation is sure to drop. The spare tokens keep that cut from changing the tokens that stay.
std::vector<TokenId> PromptFitter::tokenize(std::string_view field, std::string_view text, PromptFrame frame,
                                            std::string_view breaker) const {
  constexpr std::size_t kSpareTokens = 256;
  const std::size_t token_bytes = model_.longest_token_bytes();
  auto limit = static_cast<std::size_t>(model_.info().max_model_len);
  if (kept_tokens_) {
    const std::size_t bytes = std::min(text.size(), token_bytes * (*kept_tokens_ + kSpareTokens));
    const bool keeps_start = params_.truncation_keeps_start;
    text = keeps_start ? text.substr(0, utf8::character_start(text, bytes))
                       : text.substr(utf8::character_start(text, text.size() - bytes));
    limit = keeps_start ? *kept_tokens_ : limits::kPromptTokens;
  } else if (text.size() > token_bytes * limit) {
    overflow(field, fmt::format("the prompt has {} bytes", text.size()));
  }
  return encode_prompt(model_.tokenizer(), text, frame, limit, breaker);
}

// As in vLLM, a BOS or EOS that the tokenizer has added stays, if there is room.
std::vector<TokenId> PromptFitter::truncate(std::span<const TokenId> tokens, PromptFrame frame) const {
  const bool keeps_start = params_.truncation_keeps_start;
  const std::span<const TokenId> part =
      keeps_start ? tokens.first(*kept_tokens_) : tokens.last(*kept_tokens_);
  std::vector kept(part.begin(), part.end());
  const auto& [before, after] = model_.tokenizer().frame();
  const std::size_t closing = frame == PromptFrame::Whole ? after.size() : 0;
  if (frame != PromptFrame::None && before.size() + closing <= kept.size()) {
    if (!keeps_start) std::ranges::copy(before, kept.begin());
    std::ranges::copy_backward(std::span(after).first(closing), kept.end());
  }
  return kept;
}

PreparedPrompt PromptFitter::fit(std::string_view field, std::vector<TokenId> tokens, PromptFrame frame,
                                 std::optional<int> max_tokens) const {
  const ModelInfo& info = model_.info();
  if (tokens.empty()) reject_field(field, "must not be empty");
  if (kept_tokens_ && tokens.size() > *kept_tokens_) {
    if (!params_.truncation_keeps_start && tokens.size() > limits::kPromptTokens)
      reject_field(field,
                   fmt::format("has more than {} tokens before it is truncated", limits::kPromptTokens));
    tokens = truncate(tokens, frame);
  }
  if (std::ranges::max(tokens) >= info.vocabulary_size)
    reject_field(field, "has a token that the model lacks");

  const int room = info.max_model_len - static_cast<int>(tokens.size());
  if (room < std::min(max_tokens.value_or(1), 1)) {
    overflow(field, fmt::format("the prompt has at least {} tokens, which leaves none for the reply",
                                tokens.size()));
  }
  if (params_.max_tokens > room && !params_.clips_max_tokens) {
    overflow(params_.max_tokens_field, fmt::format("the prompt's {} tokens leave {}, not {}", tokens.size(),
                                                   room, *params_.max_tokens));
  }
  check_total(field, tokens.size());
  const int reply_tokens = model_.defaults().reply_tokens(max_tokens, room);
  if (params_.min_tokens > reply_tokens)
    reject_field("min_tokens", fmt::format("must not be above `max_tokens`, which is {}", reply_tokens));
  return {.tokens = std::move(tokens), .max_tokens = reply_tokens};
}

void PromptFitter::check_total(std::string_view field, std::size_t tokens) const {
  if (tokens * params_.n > limits::kPromptTokens)
    reject_field(field, fmt::format("and `n` come to more than {} prompt tokens", limits::kPromptTokens));
}

// Clients recognize this fault by the words "maximum context length is N tokens".
void PromptFitter::overflow(std::string_view field, std::string_view detail) const {
  throw RequestError(
      RequestError::Kind::TooLong,
      fmt::format("`{}` does not fit: this model's maximum context length is {} tokens, and {}", field,
                  model_.info().max_model_len, detail),
      top_level_field(field));
}

}  // namespace moesaic
