#include "generate/input/input_processor.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "generate/input/prompt_fitter.h"
#include "generate/input/reasoning_effort.h"
#include "generate/input/tool_use.h"
#include "generate/input/turn_truncation.h"
#include "generate/limits.h"
#include "generate/request_error.h"
#include "text/parsers/parser_names.h"

namespace moesaic {
namespace {

void add_grammar(GenerateParams& params, bool tools_steer_reply, PreparedRequest& prepared) {
  std::optional<GrammarSpec> spec = std::move(params.format);
  if (tools_steer_reply) {
    spec = join_format_and_tools(std::move(spec), *prepared.tool_use);
  } else if (prepared.tool_use) {
    ToolUse no_calls{.format = prepared.tool_use->format};
    spec = join_format_and_tools(std::move(spec), no_calls);
  }
  if (!spec) return;
  spec->disable_any_whitespace = params.disable_any_whitespace;
  spec->disable_additional_properties = params.disable_additional_properties;
  prepared.grammar_spec = std::make_shared<const GrammarSpec>(std::move(*spec));
}

// Bounds what grows with the number of choices.
void check_total_size(const PreparedRequest& request, const GenerateParams& params,
                      std::string_view input_field) {
  const Request& common = request.common;
  std::size_t listed = common.stop_tokens.size() + common.logit_bias.size() + common.allowed_tokens.size();
  for (const auto& word : common.bad_words) listed += word.size();
  if (listed * request.choice_count() > limits::kListedTokens) {
    reject_field(input_field, fmt::format("and `n` repeat the request's lists of tokens to more than {} ids",
                                          limits::kListedTokens));
  }

  const std::size_t prompt_tokens = request.prompt_tokens() * request.samples;
  if (common.prompt_logprobs && prompt_tokens * (*common.prompt_logprobs + 1) > limits::kPromptLogprobs) {
    reject_field(params.prompt_logprobs ? "prompt_logprobs" : "logprobs",
                 fmt::format("would give the prompts more than {} values", limits::kPromptLogprobs));
  }

  if (request.reply_cost.is_streamed) return;
  std::size_t tokens = 0;
  for (const PreparedPrompt& prompt : request.prompts) tokens += prompt.max_tokens;
  if (tokens * request.samples * (common.logprobs.value_or(0) + 1) > limits::kUnstreamedValues) {
    reject_field(
        params.max_tokens_field,
        fmt::format(
            "allows more than {} tokens and alternatives over all choices; lower it, or stream the reply",
            limits::kUnstreamedValues));
  }
}

}  // namespace

void check_generator_options(const GeneratorOptions& options, const Diagnostics& diagnostics) {
  if (options.reasoning_parser)
    diagnostics.attempt([&] { check_reasoning_parser(*options.reasoning_parser); });
  if (options.tool_call_parser) diagnostics.attempt([&] { check_tool_parser(*options.tool_call_parser); });
  if (options.enable_auto_tool_choice && !options.tool_call_parser)
    diagnostics.attempt([] { fail("--enable-auto-tool-choice needs --tool-call-parser"); });
  diagnostics.attempt([&] { read_default_template_arguments(options); });
}

InputProcessor::InputProcessor(const TextModel& model, const GeneratorOptions& options)
    : model_(model),
      options_(options),
      reply_format_(model.tokenizer(), options.reasoning_parser.value_or(""),
                    options.tool_call_parser.value_or("")),
      renderer_(model, options) {}

std::shared_ptr<const PreparedRequest> InputProcessor::prepare(GenerateRequest request) const {
  GenerateParams& params = request.params;
  PreparedRequest prepared{.id = std::move(request.id),
                           .arrived = request.arrived,
                           .samples = params.n,
                           .common = resolve_sampling(params, model_, options_.max_logprobs),
                           .text = resolve_text_options(params, model_, reply_format_.parses_reasoning()),
                           .reply_cost = request.reply_cost};
  Chat* const chat = std::get_if<Chat>(&request.input);
  const bool tools_steer_reply = chat && !chat->tools.parse_only;
  const std::string_view input_field = chat ? chat->fields.messages : "prompt";
  if (chat) {
    add_chat(std::move(*chat), params, prepared);
  } else {
    add_prompts(std::move(std::get<std::vector<Prompt>>(request.input)), params, prepared);
  }
  add_grammar(params, tools_steer_reply, prepared);
  check_total_size(prepared, params, input_field);

  if (prepared.choice_count() > 1) prepared.common.group = ++last_group_;
  if (request.tenant) prepared.common.cache_salt.insert(0, fmt::format("{}:", *request.tenant));
  return std::make_shared<const PreparedRequest>(std::move(prepared));
}

void InputProcessor::add_prompts(std::vector<Prompt> prompts, const GenerateParams& params,
                                 PreparedRequest& prepared) const {
  prepared.prompts = PromptFitter(model_, params).fit_prompts(std::move(prompts));
  // As in vLLM, only a chat is read as harmony.
  for (PreparedPrompt& prompt : prepared.prompts)
    prompt.reasoning =
        reply_format_.is_harmony() ? Reasoning::None : reply_format_.reasoning(prompt.tokens, false);
  // An echoed prompt has logprobs if the reply has.
  if (params.echo) prepared.common.prompt_logprobs = std::max(params.prompt_logprobs, params.logprobs);
}

void InputProcessor::add_chat(Chat chat, const GenerateParams& params, PreparedRequest& prepared) const {
  apply_reasoning_effort(chat, options_, reply_format_.is_harmony());
  if (chat.drops_oldest_turns) make_room_for_reply(chat, params);
  ToolUse& tool_use = prepared.tool_use.emplace(plan_tool_use(chat, reply_format_, options_));
  const bool keeps_text = chat.keeps_prompt_text;
  const std::string_view field = chat.fields.messages;

  RenderedChat rendered = renderer_.render(std::move(chat));
  PreparedPrompt& prompt =
      prepared.prompts.emplace_back(PromptFitter(model_, params).fit_chat(field, rendered.prompt));
  prompt.reasoning = reply_format_.reasoning(prompt.tokens, rendered.thinking);
  fit_to_reasoning(tool_use, reply_format_, prompt.reasoning);
  if (keeps_text) prompt.text = rendered.prompt.plain();
  if (params.echo) prompt.echo = std::move(rendered.echo);
  prepared.role = std::move(rendered.role);
}

void InputProcessor::make_room_for_reply(Chat& chat, const GenerateParams& params) const {
  const int context = model_.info().max_model_len;
  const auto limit = static_cast<std::size_t>(
      context - model_.defaults().reply_tokens(params.max_tokens, wanted_reply_room(context)));
  drop_oldest_turns(chat, [&](Chat shorter) {
    return tokenize(std::move(shorter), params.add_special_tokens, limit).size() <= limit;
  });
}

std::vector<TokenId> InputProcessor::tokenize(std::string_view text, std::optional<bool> add_special_tokens,
                                              std::size_t limit) const {
  return encode_prompt(model_.tokenizer(), text, prompt_frame(add_special_tokens, false), limit);
}

std::vector<TokenId> InputProcessor::tokenize(Chat chat, std::optional<bool> add_special_tokens,
                                              std::size_t limit) const {
  apply_reasoning_effort(chat, options_, reply_format_.is_harmony());
  const PromptText prompt = renderer_.render(std::move(chat)).prompt;
  const MemoryLease memory(prompt.text.size());
  return encode_prompt(model_.tokenizer(), prompt.text, prompt_frame(add_special_tokens, true), limit,
                       prompt.breaker);
}

}  // namespace moesaic
