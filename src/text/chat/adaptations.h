#pragma once

#include <bitset>
#include <initializer_list>
#include <string_view>

#include "text/chat/conversation.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic::chat {

// The ways in which a conversation can be put to a template.
enum class Adaptation {
  // These choose the form of a field. By default content is a string, and arguments are an object.
  KeepParts,        // content that came in parts stays so
  ContentAsParts,   // all content goes in parts
  OmitNullContent,  // beside calls, content that came as null is left out, as transformers does
  NullContent,      // beside calls, empty content is null
  ArgumentsAsText,
  BrokenArgumentsAsText,  // without this, they go in an object, under "raw_arguments"

  // These rewrite the conversation, in this order.
  NamesAsText,  // a speaker's name opens the content
  DeveloperAsSystem,
  OtherRolesAsUser,
  CompleteTools,  // a tool gets an empty description and parameters if it has none
  ToolsAsText,
  DocumentsAsText,
  OneSystemMessage,
  SystemAsUser,
  NumberCalls,         // ids become nine letters and digits
  StrayResultsAsUser,  // for results that follow no call
  OneCallPerTurn,
  ContentBeforeCalls,  // in a turn of its own
  ResultsAsUser,
  CallsAsText,
  AlternateTurns,
  OneUserMessage,  // all but the system message become a transcript
  kCount
};

class Adaptations {
 public:
  Adaptations(std::initializer_list<Adaptation> members = {}) {
    for (const Adaptation member : members) bits_.set(static_cast<std::size_t>(member));
  }

  bool has(Adaptation member) const { return bits_[static_cast<std::size_t>(member)]; }
  bool operator==(const Adaptations&) const = default;
  Adaptations operator+(Adaptations other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  std::bitset<static_cast<std::size_t>(Adaptation::kCount)> bits_;
};

// How a family of models deals with tools where its template does not.
struct ToolFormat {
  // The family is told by its added tokens.
  static ToolFormat of(const Tokenizer& tokenizer);

  // These surround a call that is written into an assistant's content.
  std::string_view open = "<tool_call>\n";
  std::string_view close = "\n</tool_call>";
  bool around_list = false;  // whether one pair holds all of a turn's calls, as a JSON array
  // Whether clients describe the tools in the system message themselves, and send `tools` for the parser
  // alone.
  bool clients_list_tools = false;
};

// Whether a message has a `name` that the model must see. A result's repeats its call's, and an assistant's
// is the model's own: it would learn to open each reply with that.
bool names_speaker(const Message& message);

// Rewrites a conversation. No text is lost, and the work is linear.
Conversation adapted(Conversation conversation, Adaptations adaptations, const ToolFormat& format);

// The variables of a chat template: `defaults`, which is an object, with the conversation laid over it.
Json template_variables(Conversation conversation, Adaptations adaptations, const Json& defaults);

}  // namespace moesaic::chat
