#pragma once

#include <string>

#include "text/chat/adaptations.h"
#include "text/chat_template.h"

namespace moesaic::chat {

// TemplateNeeds is what rendering small sample conversations has shown about a template.
struct TemplateNeeds {
  bool takes_absent_content = false;
  Adaptations always;  // These are the forms that the template's fields must have.
  Adaptations
      // This adds to `always` the rewrites for conversations that the template does not render whole.
      if_lossy;
};

// Templates behave differently when there are tools, and a checkpoint may have a separate template for that
// case.
TemplateNeeds probe_needs(const ChatTemplate& chat_template, bool with_tools);

// Returns what the template writes between the texts of plain messages, in each of the usual roles.
std::string probe_turn_markup(const ChatTemplate& chat_template, const TemplateNeeds& needs);

// Adapts a conversation and renders it. The conversation may override the variables in `defaults`.
std::string render_adapted(const ChatTemplate& chat_template, Conversation conversation,
                           Adaptations adaptations, const ToolFormat& format, const Json& defaults,
                           ChatOptions options);

}  // namespace moesaic::chat
