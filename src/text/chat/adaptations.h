#pragma once

#include <bitset>
#include <initializer_list>
#include <string_view>

#include "text/chat/conversation.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic::chat {

// An Adaptation is one change that makes a conversation fit a chat template.
enum class Adaptation {
  // The first group chooses the form of a field. By default, content is a string and arguments are an object.
  KeepParts,        // Content that came in parts stays in parts.
  ContentAsParts,   // All content becomes a list of parts.
  OmitNullContent,  // Null content beside calls is left out, as transformers does.
  NullContent,      // Empty content beside calls becomes null.
  ArgumentsAsText,
  BrokenArgumentsAsText,  // Otherwise, arguments that are not a JSON object go under "raw_arguments".

  // The second group rewrites the conversation, in this order.
  NamesAsText,  // A speaker's name opens the content.
  DeveloperAsSystem,
  OtherRolesAsUser,
  CompleteTools,   // A tool gets an empty description and parameters if it has none.
  DefaultsAsText,  // The default of an enum or a oneOf becomes JSON text, which gpt-oss's template needs.
  ToolsAsText,
  DocumentsAsText,
  OneSystemMessage,
  SystemAsUser,
  NumberCalls,      // Call ids become nine letters and digits.
  NamesInCallIds,   // Call ids become functions.NAME:0 and so on, since Kimi's templates print no other name.
  PlacesInCallIds,  // Ids of another form become those that Kimi-K2's first template prints for the calls.
  StrayResultsAsUser,  // A tool result that follows no call becomes a user message.
  OneCallPerTurn,
  ContentBeforeCalls,  // Content beside calls gets a turn of its own.
  ResultsAsUser,
  CallsAsText,
  AlternateTurns,
  OneUserMessage,  // All messages but the system message become one transcript.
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

// A ToolFormat says how a model family writes tool calls, for templates that do not render them.
struct ToolFormat {
  // Recognizes the family by its added tokens.
  static ToolFormat of(const Tokenizer& tokenizer);

  // These markers surround a call that is written into an assistant's content.
  std::string_view open = "<tool_call>\n";
  std::string_view close = "\n</tool_call>";
  bool around_list = false;  // If true, one pair of markers holds all of a turn's calls, as a JSON array.
  // If true, clients describe the tools in the system message themselves, and send `tools` only for the
  // parser.
  bool clients_list_tools = false;
  bool has_preambles =
      false;  // In harmony, the content before calls is a message between them and the reasoning.
};

// Returns whether a message has a `name` that the model must see. A tool result's name only repeats its
// call's. An assistant's name is the model's own, and the model would learn to open each reply with it.
bool names_speaker(const Message& message);

// Rewrites a conversation. No text is lost, and the work is linear.
Conversation adapted(Conversation conversation, Adaptations adaptations, const ToolFormat& format);

// Returns the variables for a chat template: the object `defaults`, overridden by the conversation.
Json template_variables(Conversation conversation, Adaptations adaptations, const Json& defaults);

}  // namespace moesaic::chat
