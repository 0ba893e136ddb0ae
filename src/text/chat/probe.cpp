#include "text/chat/probe.h"

#include <fmt/core.h>

#include <optional>

#include "core/error.h"
#include "text/chat/outline.h"

namespace moesaic::chat {
namespace {

// A request may bring the template, and a probe renders up to a few hundred times. Published templates take
// a few thousand steps for one of these conversations.
constexpr jinja::Limits kProbeLimits{.steps = 100'000, .string_bytes = 4 << 20};

// Each letter of `shape` is a message: System, Developer, User, Assistant, a Call, Text beside a call, a Pair
// of calls, a tool's Result, or X for an unknown role.
Conversation sample(std::string_view shape, bool with_tools) {
  Conversation conversation;
  int calls = 0;
  int results = 0;
  for (const char letter : shape) {
    Message& message = conversation.messages.emplace_back(Message{.role = "assistant", .parts = {"Text."}});
    switch (letter) {
      case 'S': message.role = "system"; break;
      case 'D': message.role = "developer"; break;
      case 'U': message.role = "user"; break;
      case 'X': message.role = "critic"; break;
      case 'R':
        message.role = "tool";
        message.fields["tool_call_id"] = fmt::format("call_{}", results++);
        break;
      case 'C':
      case 'P': message = {.role = "assistant", .form = Message::Form::Null}; break;
      default: break;
    }
    for (int left = letter == 'P' ? 2 : letter == 'C' || letter == 'T'; left > 0; --left) {
      message.calls.push_back({.name = "find",
                               .arguments_text = R"({"key": "value"})",
                               .arguments = {{"key", "value"}},
                               .fields = {{"id", fmt::format("call_{}", calls++)}}});
    }
  }
  if (with_tools) {
    conversation.tools =
        parse_json(R"([{"type": "function", "function": {"name": "find", "description": "Finds.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "What."}},
                       "required": ["key"]}}}])",
                   "a sample");
  }
  return conversation;
}

// Returns an empty string if the template refuses.
std::string try_render(const ChatTemplate& chat_template, Conversation conversation,
                       Adaptations adaptations) {
  try {
    return render_adapted(chat_template, std::move(conversation), adaptations, {}, Json::object(),
                          {.limits = kProbeLimits});
  } catch (const Error&) {
    return "";
  }
}

class Probe {
 public:
  Probe(const ChatTemplate& chat_template, bool with_tools)
      : template_(chat_template), with_tools_(with_tools) {}

  TemplateNeeds run() {
    using enum Adaptation;
    // A template that prints any role would show the model a word that it was not trained on.
    if (!template_.mentions("'developer'") && !template_.mentions(R"("developer")"))
      add({DeveloperAsSystem}, true);
    if (!settle("U", {ContentAsParts, ToolsAsText, SystemAsUser})) return needs_;

    settle("SU", {SystemAsUser});
    for (const char* shape : {"UU", "UAAU", "AU"}) settle(shape, {AlternateTurns});
    for (const char* shape : {"SSU", "SUASU"}) settle(shape, {OneSystemMessage});
    for (const char* shape : {"DU", "SDU", "UADU"}) settle(shape, {DeveloperAsSystem});
    settle("UAX", {OtherRolesAsUser});
    settle("UCR", {NullContent, ArgumentsAsText, NumberCalls, NamesInCallIds, CallsAsText, ResultsAsUser});
    settle("UCRU", {AlternateTurns});
    settle("SUCR", {SystemAsUser});
    settle("UTRAU", {ContentBeforeCalls});
    settle("UPRR", {OneCallPerTurn});
    for (const char* shape : {"UR", "UAR"}) settle(shape, {StrayResultsAsUser});
    probe_call_ids();
    probe_lists();
    probe_odd_calls();
    return needs_;
  }

 private:
  void add(Adaptations adaptations, bool always) {
    needs_.if_lossy = needs_.if_lossy + adaptations;
    if (always) needs_.always = needs_.always + adaptations;
  }

  // Adopts the mildest subset of `candidates` under which the whole conversation is rendered, and returns
  // whether there is one. The candidates go from mild to drastic.
  bool settle(const Conversation& conversation, const std::vector<Adaptation>& candidates) {
    const Outline outline(conversation);
    for (unsigned choice = 0; choice < 1U << candidates.size(); ++choice) {
      Adaptations forms;
      Adaptations rewrites;
      for (std::size_t i = 0; i < candidates.size(); ++i) {
        Adaptations& kind = candidates[i] < Adaptation::NamesAsText ? forms : rewrites;
        if ((choice >> i & 1) != 0) kind = kind + Adaptations{candidates[i]};
      }
      const std::string text =
          try_render(template_, outline.conversation(), needs_.if_lossy + forms + rewrites);
      if (outline.first_lost(text) || outline.garbles_arguments(text)) continue;
      add(forms, true);
      add(rewrites, false);
      return true;
    }
    return false;
  }

  bool settle(std::string_view shape, const std::vector<Adaptation>& candidates) {
    return settle(sample(shape, with_tools_), candidates);
  }

  // A template may make up the ids of calls, and yet print those of results as they are.
  void probe_call_ids() {
    const std::string text = try_render(template_, sample("UCR", with_tools_), needs_.if_lossy);
    if (text.find("functions.find:0") != std::string::npos && text.find("call_0") != std::string::npos)
      add({Adaptation::PlacesInCallIds}, true);
  }

  void probe_lists() {
    Conversation conversation = sample("U", with_tools_);
    conversation.documents.push_back({{"doc_id", "1"}, {"title", "Title"}, {"text", "Text."}});
    settle(conversation, {Adaptation::DocumentsAsText});
    for (Json& tool : conversation.tools) tool["function"] = {{"name", "find"}};
    settle(conversation, {Adaptation::CompleteTools});
  }

  void probe_odd_calls() {
    Conversation conversation = sample("UCR", with_tools_);
    const auto text_with = [&](Adaptation more) {
      return try_render(template_, conversation, needs_.if_lossy + Adaptations{more});
    };
    const std::string without_content = text_with(Adaptation::OmitNullContent);
    needs_.takes_absent_content =
        !without_content.empty() && without_content.find("None") == std::string::npos;

    constexpr std::string_view kCut = R"({"key": "val)";
    conversation.messages[1].calls[0].arguments_text = kCut;
    conversation.messages[1].calls[0].arguments = nullptr;
    if (text_with(Adaptation::BrokenArgumentsAsText).find(kCut) != std::string::npos)
      add({Adaptation::BrokenArgumentsAsText}, true);
  }

  const ChatTemplate& template_;
  const bool with_tools_;
  TemplateNeeds needs_;
};

}  // namespace

TemplateNeeds probe_needs(const ChatTemplate& chat_template, bool with_tools) {
  return Probe(chat_template, with_tools).run();
}

std::string probe_turn_markup(const ChatTemplate& chat_template, const TemplateNeeds& needs) {
  std::string markup;
  for (const char* shape : {"UAU", "UASU", "UARU"}) {
    const std::string text = try_render(chat_template, sample(shape, false), needs.always);
    const std::size_t first = text.find("Text.");
    if (first != text.npos) markup.append(text, first, text.rfind("Text.") - first);
  }
  return markup;
}

std::string render_adapted(const ChatTemplate& chat_template, Conversation conversation,
                           Adaptations adaptations, const ToolFormat& format, const Json& defaults,
                           ChatOptions options) {
  const auto last_text = [&] {
    return conversation.messages.empty() ? "" : conversation.messages.back().text();
  };
  const std::string continued = options.continue_final_message ? last_text() : "";
  conversation = adapted(std::move(conversation), adaptations, format);
  if (options.continue_final_message && !last_text().ends_with(continued))
    fail("continue_final_message: the chat template cannot end with the final message");
  options.keep_null_content = adaptations.has(Adaptation::NullContent);
  return chat_template.render(template_variables(std::move(conversation), adaptations, defaults), options);
}

}  // namespace moesaic::chat
