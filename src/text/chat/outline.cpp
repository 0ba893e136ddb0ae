#include "text/chat/outline.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "core/utf8.h"
#include "text/chat/adaptations.h"
#include "text/parsers/formats.h"

namespace moesaic::chat {
namespace {

// A marker is this prefix and then its number. Digits survive every escape and change of case.
constexpr std::string_view kMarkerStart = "90817263";
constexpr std::size_t kMarkerDigits = 8;

bool is_blank(std::string_view text) { return utf8::leading_space(text) == text.size(); }

// Replaces every string in `value` by `text`, and returns whether it found any.
bool replace_strings(Json& value, const std::string& text) {
  if (value.is_string()) value = text;
  if (!value.is_structured()) return value.is_string();
  bool any = false;
  for (Json& element : value) any |= replace_strings(element, text);
  return any;
}

}  // namespace

Outline::Outline(const Conversation& original) {
  conversation_.arguments = original.arguments;
  for (std::size_t i = 0; i < original.messages.size(); ++i)
    conversation_.messages.push_back(outline_of(original.messages[i], i));
  // How much a template says about a tool, beyond its name, is its own choice.
  conversation_.tools = original.tools;
  for (std::size_t i = 0; i < original.tools.size(); ++i)
    conversation_.tools[i]["function"]["name"] = add_marker({Piece::Kind::Tool, i});
  for (std::size_t i = 0; i < original.documents.size(); ++i)
    conversation_.documents.push_back(outline_of_document(original.documents[i], i));
}

std::string Outline::add_marker(Piece piece) {
  pieces_.push_back(piece);
  return fmt::format("{}{:0{}}", kMarkerStart, pieces_.size() - 1, kMarkerDigits);
}

Message Outline::outline_of(const Message& message, std::size_t index) {
  using enum Piece::Kind;
  Message outline{.role = message.role, .form = message.form, .fields = message.fields};
  for (const std::string& part : message.parts)
    outline.parts.push_back(
        is_blank(part) ? part : add_marker({message.form == Message::Form::Parts ? Part : Content, index}));
  if (names_speaker(message)) outline.fields["name"] = add_marker({Name, index});
  for (std::size_t i = 0; i < message.calls.size(); ++i) {
    const Call& original = message.calls[i];
    Call& call =
        outline.calls.emplace_back(Call{.name = add_marker({CallName, index, i}), .fields = original.fields});
    // An id that holds the function's name shows that name wherever it is printed.
    if (const auto id = call.fields.find("id");
        id != call.fields.end() && id->is_string() &&
        id->get_ref<const std::string&>().starts_with(fmt::format("{}{}:", kCallIdPrefix, original.name)))
      *id = fmt::format("{}{}:{}", kCallIdPrefix, call.name, i);
    if (original.arguments.is_null()) {
      call.arguments_text = add_marker({CallArguments, index, i});
      continue;
    }
    call.arguments = Json::object();
    if (!original.arguments.empty()) call.arguments["key"] = add_marker({CallArguments, index, i});
    call.arguments_text = to_text(call.arguments);
  }
  return outline;
}

// A document is rendered if its `text` is, or any of its strings if it has no such field.
Json Outline::outline_of_document(Json document, std::size_t index) {
  Json& text = document.contains("text") ? document["text"] : document;
  if (!replace_strings(text, add_marker({Piece::Kind::Document, index}))) pieces_.pop_back();
  return document;
}

template <typename Visit>
void Outline::find_markers(std::string_view rendered, Visit visit) const {
  for (auto start = rendered.find(kMarkerStart); start != rendered.npos;
       start = rendered.find(kMarkerStart, start + 1)) {
    const std::string_view digits = rendered.substr(start + kMarkerStart.size(), kMarkerDigits);
    const std::size_t number = parse_whole<std::size_t>(digits).value_or(pieces_.size());
    if (number < pieces_.size())
      visit(number, rendered.substr(0, start), std::string_view(digits.end(), rendered.end()));
  }
}

std::optional<std::string> Outline::first_lost(std::string_view rendered) const {
  std::vector<bool> found(pieces_.size());
  find_markers(rendered, [&](std::size_t number, std::string_view before, std::string_view) {
    const bool in_object = before.ends_with("'text', 'text': '") || before.ends_with(R"("text", "text": ")");
    if (pieces_[number].kind != Piece::Kind::Part || !in_object) found[number] = true;
  });
  const auto lost = std::find(found.begin(), found.end(), false);
  if (lost == found.end()) return std::nullopt;
  return pieces_[lost - found.begin()].path();
}

bool Outline::garbles_arguments(std::string_view rendered) const {
  bool garbled = false;
  find_markers(rendered, [&](std::size_t number, std::string_view, std::string_view after) {
    if (pieces_[number].kind == Piece::Kind::CallArguments)
      garbled |= after.starts_with("'}") || after.starts_with(R"(\")");
  });
  return garbled;
}

std::string Outline::Piece::path() const {
  switch (kind) {
    case Kind::Name: return fmt::format("messages[{}].name", index);
    case Kind::CallName: return fmt::format("messages[{}].tool_calls[{}]", index, call);
    case Kind::CallArguments:
      return fmt::format("messages[{}].tool_calls[{}].function.arguments", index, call);
    case Kind::Tool: return fmt::format("tools[{}]", index);
    case Kind::Document: return fmt::format("documents[{}]", index);
    default: return fmt::format("messages[{}].content", index);
  }
}

}  // namespace moesaic::chat
