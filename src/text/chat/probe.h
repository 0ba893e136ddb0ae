#pragma once

#include <string>

#include "text/chat/adaptations.h"
#include "text/chat_template.h"

namespace moesaic::chat {

// What rendering small conversations has shown about a template.
struct TemplateNeeds {
  bool takes_absent_content = false;
  Adaptations always;  // the forms that its fields must have
  Adaptations
      if_lossy;  // with those, the rewrites for each kind of conversation that it does not render whole
};

// Templates act otherwise when there are tools, and a checkpoint may have one for that case alone.
TemplateNeeds probe_needs(const ChatTemplate& chat_template, bool with_tools);

// What the template writes between the texts of plain messages, in each of the usual roles.
std::string probe_turn_markup(const ChatTemplate& chat_template, const TemplateNeeds& needs);

// Adapts a conversation and renders it. `defaults` has variables that it may override.
std::string render_adapted(const ChatTemplate& chat_template, Conversation conversation,
                           Adaptations adaptations, const ToolFormat& format, const Json& defaults,
                           ChatOptions options);

}  // namespace moesaic::chat
