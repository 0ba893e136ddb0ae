#include "text/chat/prompter.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "core/log.h"
#include "core/memory/memory_budget.h"
#include "text/chat/control_tokens.h"
#include "text/chat/outline.h"
#include "text/chat/probe.h"
#include "text/deepseek_templates.h"

namespace moesaic::chat {
namespace {

// Returns the sets of adaptations to try, from the most faithful to the plainest. The probe cannot foresee
// every conversation, so the last sets need only turns of plain text from a template, and finally a single
// turn.
std::vector<Adaptations> ways_to_render(const Conversation& conversation, const TemplateNeeds& needs,
                                        const ChatOptions& options) {
  using enum Adaptation;
  const auto any_in = [&](Message::Form form) {
    return std::ranges::count(conversation.messages, form, &Message::form) > 0;
  };
  const Adaptations parts = any_in(Message::Form::Parts) ? Adaptations{KeepParts} : Adaptations{};
  const Adaptations nulls = any_in(Message::Form::Null) && needs.takes_absent_content
                                ? Adaptations{OmitNullContent}
                                : Adaptations{};
  const Adaptations names =
      std::ranges::any_of(conversation.messages, names_speaker) ? Adaptations{NamesAsText} : Adaptations{};
  const Adaptations rewrites = needs.if_lossy + names;
  std::vector<Adaptations> ways{needs.always + parts + nulls, needs.always + parts, needs.always,
                                needs.always + names, rewrites};
  const Adaptations plain_lists{ToolsAsText, DocumentsAsText};
  const Adaptations plain_turns{DeveloperAsSystem, OtherRolesAsUser, OneSystemMessage,
                                ResultsAsUser,     CallsAsText,      AlternateTurns};
  // Any change to a tool's schema is milder than taking the tools out of the model's own format.
  const auto retry_with_defaults_as_text = [&] {
    if (!conversation.tools.empty()) ways.push_back(ways.back() + Adaptations{DefaultsAsText});
  };
  retry_with_defaults_as_text();
  if (!conversation.documents.empty()) {
    ways.push_back(rewrites + Adaptations{DocumentsAsText});
    retry_with_defaults_as_text();
  }
  if (!conversation.tools.empty()) ways.push_back(rewrites + plain_lists);
  ways.push_back(rewrites + plain_turns);
  retry_with_defaults_as_text();
  ways.push_back(rewrites + plain_turns + plain_lists + Adaptations{SystemAsUser});
  if (!options.continue_final_message) ways.push_back(ways.back() + Adaptations{OneUserMessage});
  ways.erase(std::unique(ways.begin(), ways.end()), ways.end());
  return ways;
}

// A TextFallback follows the attempts at one conversation, and warns if an exception in the template drives
// them to `rewrite`. The reply would then look sound, though the model saw a format that it was not trained
// on.
class TextFallback {
 public:
  // Only the first warning is logged, and sets `has_warned`.
  TextFallback(Adaptation rewrite, std::string_view subject, std::atomic<bool>& has_warned)
      : rewrite_(rewrite), subject_(subject), has_warned_(has_warned) {}

  // `exception` is empty if the template only left something out.
  void note_failure(Adaptations way, std::string_view exception) {
    if (!way.has(rewrite_)) exception_ = exception;
  }

  void note_success(Adaptations way) const {
    if (!way.has(rewrite_) || exception_.empty() || has_warned_.exchange(true)) return;
    log::warning(
        "the chat template raised an error, so a request's {} were written as plain text "
        "(this is logged once): {:.300}",
        subject_, exception_);
  }

 private:
  Adaptation rewrite_;
  std::string_view subject_;
  std::atomic<bool>& has_warned_;
  std::string exception_;
};

std::vector<TextFallback> text_fallbacks(const Conversation& conversation) {
  // The flags are not a Prompter's, since each request may bring a template of its own.
  static std::atomic<bool> has_warned_of_tools, has_warned_of_calls;
  std::vector<TextFallback> fallbacks;
  if (!conversation.tools.empty())
    fallbacks.emplace_back(Adaptation::ToolsAsText, "tools", has_warned_of_tools);
  if (std::ranges::any_of(conversation.messages,
                          [](const Message& message) { return !message.calls.empty(); }))
    fallbacks.emplace_back(Adaptation::CallsAsText, "tool calls", has_warned_of_calls);
  return fallbacks;
}

// An error in the template would only lead to adaptations, which would hide these faults.
void check_for_deepseek(const Conversation& conversation, TokenizerMode mode, const ChatOptions& options) {
  const std::vector<Message>& messages = conversation.messages;
  if (options.continue_final_message && (messages.empty() || messages.back().role != "assistant"))
    throw Unrenderable("continue_final_message", "this model can continue only an assistant's message");
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Json& fields = messages[i].fields;
    const auto is_task = [&](std::string_view task) { return fields["task"] == task; };
    if (mode == TokenizerMode::DeepSeekV4 && fields.contains("task") &&
        std::ranges::none_of(kDeepSeekTasks, is_task)) {
      throw Unrenderable(fmt::format("messages[{}].task", i),
                         fmt::format("it must be one of {}", fmt::join(kDeepSeekTasks, ", ")));
    }
    if (messages[i].role != "developer" || !fields.contains("tools")) continue;
    const auto is_function = [](const Json& tool) {
      return tool.contains("function") && tool["function"].contains("name") &&
             tool["function"]["name"].is_string();
    };
    if (!fields["tools"].is_array() || !std::ranges::all_of(fields["tools"], is_function))
      throw Unrenderable(fmt::format("messages[{}].tools", i), "it must be a list of functions with names");
  }
}

}  // namespace

class Prompter::Probed {
 public:
  Probed(ChatTemplate chat_template, const Tokenizer& tokenizer)
      : template_(std::move(chat_template)),
        needs_(probe_needs(template_, false)),
        needs_with_tools_(probe_needs(template_, true)),
        tool_format_(ToolFormat::of(tokenizer)),
        control_tokens_(tokenizer, template_, probe_turn_markup(template_, needs_)) {}

  PromptText render(Conversation conversation, const PromptOptions& options) const {
    if (has_built_in_template(template_.mode()))
      check_for_deepseek(conversation, template_.mode(), options.chat);
    if (tool_format_.clients_list_tools && needs_with_tools_.if_lossy.has(Adaptation::ToolsAsText))
      conversation.tools.clear();
    std::string breaker;
    if (!options.parse_control_tokens) {
      breaker = choose_breaker(conversation);
      control_tokens_.break_spellings(conversation, breaker);
    }
    auto [way, text] = render_whole(conversation, options);
    if (breaker.empty()) return {std::move(text)};

    PromptText prompt{unescape_breakers(std::move(text), breaker), breaker};
    if (!control_tokens_.break_stems(conversation, breaker)) return prompt;
    // A broken stem may be a word that the template looks for. The text then changes, and the first prompt
    // stands.
    try {
      const MemoryLease memory(3 * prompt.text.size());
      PromptText stricter{unescape_breakers(fill(std::move(conversation), way, options), breaker), breaker};
      if (stricter.plain() == prompt.plain()) return stricter;
    } catch (const Error&) {  // The first prompt also stands if the template refuses.
    }
    return prompt;
  }

 private:
  std::string fill(Conversation conversation, Adaptations way, const PromptOptions& options) const {
    static const Json kNoArguments = Json::object();
    return render_adapted(template_, std::move(conversation), way, tool_format_,
                          options.default_arguments ? *options.default_arguments : kNoArguments,
                          options.chat);
  }

  // Renders with the first set of adaptations under which the template drops nothing. If there is none, it
  // throws the last attempt's error.
  std::pair<Adaptations, std::string> render_whole(const Conversation& conversation,
                                                   const PromptOptions& options) const {
    const Outline outline(conversation);
    std::optional<Unrenderable> fault;
    std::vector<TextFallback> fallbacks = text_fallbacks(conversation);
    for (const Adaptations way : ways_to_render(
             conversation, conversation.tools.empty() ? needs_ : needs_with_tools_, options.chat)) {
      std::string exception;
      try {
        const std::optional<std::string> lost =
            outline.first_lost(fill(outline.conversation(), way, options));
        if (!lost) {
          std::string text = fill(conversation, way, options);
          for (const TextFallback& fallback : fallbacks) fallback.note_success(way);
          return {way, std::move(text)};
        }
        fault.emplace(*lost, "the chat template leaves it out");
      } catch (const Error& refusal) {
        exception = refusal.what();
        fault.emplace("messages", exception);
      }
      for (TextFallback& fallback : fallbacks) fallback.note_failure(way, exception);
    }
    throw Unrenderable(*fault);
  }

  const ChatTemplate template_;
  const TemplateNeeds needs_;
  const TemplateNeeds needs_with_tools_;
  const ToolFormat tool_format_;
  const ControlTokens control_tokens_;
};

Prompter::Prompter(ChatTemplate chat_template, const Tokenizer& tokenizer)
    : probed_(std::make_shared<Probed>(std::move(chat_template), tokenizer)) {}

PromptText Prompter::render(Conversation conversation, const PromptOptions& options) const {
  return probed_->render(std::move(conversation), options);
}

std::optional<ChatTemplate> load_template(const std::filesystem::path& folder,
                                          const std::optional<std::string>& override_source,
                                          TokenizerMode mode) {
  if (override_source && has_built_in_template(mode)) {
    log::warning(
        "--chat-template has no effect, since this model's prompt format is built in; add --tokenizer-mode "
        "hf "
        "to use the template");
  }
  std::optional<ChatTemplate> chat_template = ChatTemplate::load(folder, override_source, mode);
  if (override_source && !chat_template->mentions("messages"))
    fail("--chat-template: the template is empty, or never reads `messages`");
  return chat_template;
}

}  // namespace moesaic::chat
