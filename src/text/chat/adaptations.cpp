#include "text/chat/adaptations.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
#include <utility>

#include "text/parsers/formats.h"
#include "text/parsers/harmony.h"
#include "text/tokenizer/added_tokens.h"

namespace moesaic::chat {
namespace {

using Messages = std::vector<Message>;

void set_text(Message& message, std::string text) {
  message.parts = {std::move(text)};
  message.form = Message::Form::Text;
}

void add_paragraph(Message& message, std::string_view paragraph) {
  if (message.parts.size() != 1 || message.form != Message::Form::Text) set_text(message, message.text());
  std::string& text = message.parts.front();
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

std::string text_in(const Json& fields, const char* key) {
  const auto found = fields.find(key);
  if (found == fields.end()) return "";
  return found->is_string() ? found->get<std::string>() : to_text(*found);
}

// Calls `visit(message, results)` for each message, with the tool results that follow it if it has calls.
template <typename Visit>
void for_each_turn(Messages& messages, Visit visit) {
  for (auto turn = messages.begin(); turn != messages.end();) {
    auto end = turn + 1;
    while (!turn->calls.empty() && end != messages.end() && end->role == "tool") ++end;
    visit(*turn, std::span(turn + 1, end));
    turn = end;
  }
}

// Returns, for each result, the index of the call that it answers: the next call with its id, or else the
// call at the same position.
std::vector<std::size_t> answered_calls(const Message& turn, std::span<const Message> results) {
  std::map<std::string, std::deque<std::size_t>> unanswered;
  for (std::size_t i = 0; i < turn.calls.size(); ++i)
    unanswered[text_in(turn.calls[i].fields, "id")].push_back(i);
  std::vector<std::size_t> indices;
  for (const Message& result : results) {
    const auto calls = unanswered.find(text_in(result.fields, "tool_call_id"));
    if (calls == unanswered.end()) {
      indices.push_back(std::min(indices.size(), turn.calls.size() - 1));
      continue;
    }
    indices.push_back(calls->second.front());
    if (calls->second.size() > 1) calls->second.pop_front();
  }
  return indices;
}

// Clients may send results in any order, and many templates print no id to match them to their calls by.
void order_results(const Message& turn, std::span<Message> results) {
  const std::vector<std::size_t> answered = answered_calls(turn, results);
  if (std::ranges::is_sorted(answered)) return;
  std::multimap<std::size_t, Message> by_call;
  for (std::size_t i = 0; i < results.size(); ++i) by_call.emplace(answered[i], std::move(results[i]));
  auto place = results.begin();
  for (auto& [call, result] : by_call) *place++ = std::move(result);
}

void write_names_as_text(Messages& messages) {
  for (Message& message : messages) {
    if (!names_speaker(message)) continue;
    set_text(message, text_in(message.fields, "name") + ": " + message.text());
    message.fields.erase("name");
  }
}

bool is_system_message(const Message& message) { return message.role == "system"; }

// As in vLLM, they are joined by blank lines.
void join_opening_system_messages(Messages& messages) {
  const auto others = std::ranges::find_if_not(messages, is_system_message);
  if (others == messages.begin()) return;
  for (Message& later : std::span(messages.begin() + 1, others)) {
    add_paragraph(messages.front(), later.text());
    std::ranges::move(later.calls, std::back_inserter(messages.front().calls));
  }
  messages.erase(messages.begin() + 1, others);
}

void merge_system_messages(Messages& messages) {
  std::ranges::stable_partition(messages, is_system_message);
  join_opening_system_messages(messages);
}

// A later message stays in its place, so that the prefix before it stays cached.
void make_developer_system(Messages& messages) {
  if (std::ranges::count(messages, "developer", &Message::role) == 0) return;
  for (Message& message : messages) {
    if (message.role == "developer") message.role = "system";
  }
  join_opening_system_messages(messages);
}

void make_other_roles_user(Messages& messages) {
  constexpr std::string_view kUsualRoles[] = {"system", "developer", "user", "assistant", "tool"};
  for (Message& message : messages) {
    if (message.role == "function") message.role = "tool";  // This is OpenAI's older name for the role.
    if (std::ranges::count(kUsualRoles, message.role) > 0) continue;
    set_text(message, std::exchange(message.role, "user") + ": " + message.text());
  }
}

void complete_tools(Json& tools) {
  for (Json& tool : tools) {
    Json& function = tool["function"];
    if (function["description"].is_null()) function["description"] = "";
    if (function["parameters"].is_null())
      function["parameters"] = {{"type", "object"}, {"properties", Json::object()}};
  }
}

void write_defaults_as_text(Json& tools) {
  const Json::json_pointer path("/function/parameters/properties");
  for (Json& tool : tools) {
    if (!tool.contains(path)) continue;
    for (Json& property : tool[path]) {
      if (!property.contains("default") || !(property.contains("enum") || property.contains("oneOf")))
        continue;
      property["default"] = text_in(property, "default");
    }
  }
}

void move_to_system_message(Json& list, std::string heading, Messages& messages) {
  if (list.empty()) return;
  for (const Json& item : list) heading.append("\n").append(to_text(item));
  list.clear();
  if (messages.empty() || messages.front().role != "system")
    messages.insert(messages.begin(), {.role = "system"});
  add_paragraph(messages.front(), heading);
}

void make_system_user(Messages& messages) {
  merge_system_messages(messages);
  if (messages.empty() || messages.front().role != "system") return;
  messages.front().role = "user";
  if (messages.size() == 1 || messages[1].role != "user" || !messages[0].calls.empty()) return;
  add_paragraph(messages[0], messages[1].text());
  set_text(messages[1], messages[0].text());
  messages.erase(messages.begin());
}

// An id depends only on what comes before it, so a longer conversation keeps the same prefix.
void number_calls(Messages& messages, bool with_names) {
  std::size_t count = 0;
  const auto next_id = [&](std::string_view name) {
    return with_names ? fmt::format("{}{}:{}", kCallIdPrefix, name, count++) : fmt::format("c{:08}", count++);
  };
  for_each_turn(messages, [&](Message& turn, std::span<Message> results) {
    const std::vector<std::size_t> answered = answered_calls(turn, results);
    if (turn.role == "tool" && !with_names) turn.fields["tool_call_id"] = next_id("");
    for (Call& call : turn.calls) call.fields["id"] = next_id(call.name);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i].fields["tool_call_id"] = turn.calls[answered[i]].fields["id"];
  });
}

// The template numbers each turn's calls from 0 whatever their ids, but prints a result's id as it is.
void name_calls_by_place(Message& turn, std::span<Message> results) {
  const std::vector<std::size_t> answered = answered_calls(turn, results);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string stem = fmt::format("{}{}:", kCallIdPrefix, turn.calls[answered[i]].name);
    if (!text_in(results[i].fields, "tool_call_id").starts_with(stem))
      results[i].fields["tool_call_id"] = turn.calls[answered[i]].fields["id"] =
          stem + std::to_string(answered[i]);
  }
}

void make_result_user(Message& message) {
  if (message.role != "tool") return;
  message = {.role = "user",
             .parts = {"<tool_response>\n" + message.text() + "\n</tool_response>"},
             .calls = std::move(message.calls)};
}

void give_each_call_a_turn(Messages& messages) {
  Messages split;
  for_each_turn(messages, [&](Message& turn, std::span<Message> results) {
    const std::vector<std::size_t> answered = answered_calls(turn, results);
    std::vector<Messages> turns(std::max<std::size_t>(turn.calls.size(), 1));
    for (std::size_t i = 1; i < turn.calls.size(); ++i)
      turns[i].push_back({.role = turn.role, .calls = {std::move(turn.calls[i])}});
    if (!turn.calls.empty()) turn.calls.resize(1);
    turns[0].push_back(std::move(turn));
    for (std::size_t i = 0; i < results.size(); ++i) turns[answered[i]].push_back(std::move(results[i]));
    for (Messages& each : turns) std::ranges::move(each, std::back_inserter(split));
  });
  messages = std::move(split);
}

// The template of gpt-oss refuses a turn with reasoning, content and calls. In a turn of its own, the content
// would be written as the final answer. So it is appended to the reasoning, behind the markup of a preamble.
// That serves only after the last final answer, since the template drops all reasoning before that one.
void attach_preambles(Messages& messages) {
  const std::string markup = fmt::format("{}{}{}", harmony::kEnd, harmony::kAuthor, harmony::kPreambleHeader);
  for (Message& message : messages | std::views::reverse) {
    if (message.role != "assistant") continue;
    if (message.calls.empty()) return;
    if (message.text().empty()) continue;
    const std::string reasoning = text_in(message.fields, "reasoning");
    const std::string joined = reasoning + (reasoning.empty() ? "" : markup) + message.text();
    message.fields["reasoning"] = message.fields["reasoning_content"] = joined;
    set_text(message, "");
  }
}

void put_content_before_calls(Messages& messages, const ToolFormat& format) {
  if (format.has_preambles) attach_preambles(messages);
  Messages split;
  for (Message& message : messages) {
    if (!message.calls.empty() && !message.text().empty())
      split.push_back({.role = message.role, .parts = std::exchange(message.parts, {})});
    split.push_back(std::move(message));
  }
  messages = std::move(split);
}

void write_calls_as_text(Message& message, const ToolFormat& format) {
  if (message.calls.empty()) return;
  const std::string between = format.around_list ? ", " : fmt::format("{}\n{}", format.close, format.open);
  std::string calls;
  for (const Call& call : std::exchange(message.calls, {})) {
    calls += fmt::format(R"({}{{"name": {}, "arguments": {}}})", calls.empty() ? "" : between,
                         to_text(call.name), call.arguments_text);
  }
  if (format.around_list) calls = '[' + calls + ']';
  add_paragraph(message, fmt::format("{}{}{}", format.open, calls, format.close));
}

// Templates that insist on alternating roles want the user first, and do not count calls and their results.
void alternate_turns(Messages& messages) {
  const auto counts = [](const Message& message) {
    return (message.role == "user" || message.role == "assistant") && message.calls.empty();
  };
  Messages turns;
  bool users_turn = true;
  for (Message& message : messages) {
    if (counts(message) && !turns.empty() && counts(turns.back()) && turns.back().role == message.role) {
      add_paragraph(turns.back(), message.text());
      continue;
    }
    if (counts(message)) {
      if (users_turn != (message.role == "user"))
        turns.push_back({.role = users_turn ? "user" : "assistant"});
      users_turn = message.role != "user";
    }
    turns.push_back(std::move(message));
  }
  messages = std::move(turns);
}

void make_transcript(Messages& messages) {
  const auto first =
      std::ranges::find_if(messages, [](const Message& message) { return message.role != "system"; });
  Message transcript{.role = "user"};
  for (const Message& message : std::span(first, messages.end()))
    add_paragraph(transcript, message.role + ": " + message.text());
  messages.erase(first, messages.end());
  messages.push_back(std::move(transcript));
}

Json arguments_for_template(Call& call, Adaptations adaptations) {
  const bool as_text = adaptations.has(Adaptation::ArgumentsAsText);
  if (!call.arguments.is_null())
    return as_text ? Json(std::move(call.arguments_text)) : std::move(call.arguments);
  if (adaptations.has(Adaptation::BrokenArgumentsAsText)) return std::move(call.arguments_text);
  Json wrapped = {{"raw_arguments", std::move(call.arguments_text)}};
  return as_text ? Json(to_text(wrapped)) : std::move(wrapped);
}

Json content_for_template(Message& message, Adaptations adaptations) {
  const bool keeps_parts = adaptations.has(Adaptation::KeepParts) && message.form == Message::Form::Parts;
  if (!keeps_parts && message.parts.size() != 1) message.parts = {message.text()};
  if (!keeps_parts && !message.calls.empty() && message.parts[0].empty() &&
      adaptations.has(Adaptation::NullContent))
    return nullptr;
  if (!keeps_parts && !adaptations.has(Adaptation::ContentAsParts)) return std::move(message.parts[0]);
  Json parts = Json::array();
  for (std::string& part : message.parts) parts.push_back({{"type", "text"}, {"text", std::move(part)}});
  return parts;
}

Json message_for_template(Message& message, Adaptations adaptations) {
  // The members are appended, since a search for each of thousands of keys would take quadratic time.
  Json::object_t members;
  members.reserve(3 + message.fields.size());
  members.emplace_back("role", std::move(message.role));
  if (message.form != Message::Form::Null || message.calls.empty() ||
      !adaptations.has(Adaptation::OmitNullContent))
    members.emplace_back("content", content_for_template(message, adaptations));
  if (!message.calls.empty()) members.emplace_back("tool_calls", Json::array());
  for (Call& call : message.calls) {
    call.fields.emplace("type", "function");
    Json& function = call.fields["function"];
    function["name"] = std::move(call.name);
    function["arguments"] = arguments_for_template(call, adaptations);
    members.back().second.push_back(std::move(call.fields));
  }
  for (auto& [key, value] : message.fields.get_ref<Json::object_t&>())
    members.emplace_back(key, std::move(value));
  return members;
}

}  // namespace

ToolFormat ToolFormat::of(const Tokenizer& tokenizer) {
  constexpr ToolFormat kGranite{.open = "<|tool_call|>", .close = "", .around_list = true};
  constexpr ToolFormat kPangu{
      .open = "[unused11]", .close = "[unused12]", .around_list = true, .clients_list_tools = true};
  if (tokenizer.is_harmony()) return {.has_preambles = true};
  for (const ToolFormat& format : {kGranite, kPangu}) {
    if (std::ranges::count(tokenizer.added_tokens(), format.open, &AddedToken::content) > 0) return format;
  }
  return {};
}

bool names_speaker(const Message& message) {
  return message.role != "assistant" && message.role != "tool" && message.role != "function" &&
         !text_in(message.fields, "name").empty();
}

Conversation adapted(Conversation conversation, Adaptations adaptations, const ToolFormat& format) {
  using enum Adaptation;
  Messages& messages = conversation.messages;
  for_each_turn(messages, order_results);
  if (adaptations.has(NamesAsText)) write_names_as_text(messages);
  if (adaptations.has(DeveloperAsSystem)) make_developer_system(messages);
  if (adaptations.has(OtherRolesAsUser)) make_other_roles_user(messages);
  if (adaptations.has(CompleteTools)) complete_tools(conversation.tools);
  if (adaptations.has(DefaultsAsText)) write_defaults_as_text(conversation.tools);
  if (adaptations.has(ToolsAsText))
    move_to_system_message(conversation.tools, "You can call these tools:", messages);
  if (adaptations.has(DocumentsAsText))
    move_to_system_message(conversation.documents, "Documents:", messages);
  if (adaptations.has(OneSystemMessage)) merge_system_messages(messages);
  if (adaptations.has(SystemAsUser)) make_system_user(messages);
  if (adaptations.has(NumberCalls) || adaptations.has(NamesInCallIds))
    number_calls(messages, adaptations.has(NamesInCallIds));
  if (adaptations.has(PlacesInCallIds)) for_each_turn(messages, name_calls_by_place);
  if (adaptations.has(StrayResultsAsUser))
    for_each_turn(messages, [](Message& turn, std::span<Message>) { make_result_user(turn); });
  if (adaptations.has(OneCallPerTurn)) give_each_call_a_turn(messages);
  if (adaptations.has(ContentBeforeCalls) && !adaptations.has(CallsAsText))
    put_content_before_calls(messages, format);
  for (Message& message : messages) {
    if (adaptations.has(ResultsAsUser)) make_result_user(message);
    if (adaptations.has(CallsAsText)) write_calls_as_text(message, format);
  }
  if (adaptations.has(AlternateTurns)) alternate_turns(messages);
  if (adaptations.has(OneUserMessage)) make_transcript(messages);
  return conversation;
}

Json template_variables(Conversation conversation, Adaptations adaptations, const Json& defaults) {
  // An object that grows copies all that it holds, so the values are gathered first.
  std::map<std::string, Json> values;
  for (const auto& [key, value] : defaults.items()) values[key] = value;
  if (!conversation.tools.empty()) values["tools"] = std::move(conversation.tools);
  if (!conversation.documents.empty()) values["documents"] = std::move(conversation.documents);
  for (auto& [key, value] : conversation.arguments.get_ref<Json::object_t&>()) values[key] = std::move(value);
  Json& messages = values["messages"] = Json::array();
  for (Message& message : conversation.messages)
    messages.push_back(message_for_template(message, adaptations));

  Json::object_t variables;
  variables.reserve(values.size());
  for (auto& [key, value] : values) variables.emplace_back(key, std::move(value));
  return variables;
}

}  // namespace moesaic::chat
