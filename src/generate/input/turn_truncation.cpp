#include "generate/input/turn_truncation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "generate/input/chat_renderer.h"
#include "generate/request.h"

namespace moesaic {

void drop_oldest_turns(Chat& chat, const std::function<bool(Chat)>& fits) {
  const std::vector<chat::Message>& messages = chat.conversation.messages;
  std::vector<std::size_t> cuts;  // Each is the index of a message that may follow the dropped ones.
  std::size_t last_user = messages.size();
  for (std::size_t index = 0; index < messages.size(); ++index) {
    const std::string& role = messages[index].role;
    if (role == "user") last_user = index;
    if (role == "user" || role == "assistant") cuts.push_back(index);
  }
  if (cuts.empty()) return;
  const std::size_t first_turn = cuts.front();
  // Templates expect a user's message before the assistant's first.
  std::erase_if(cuts, [&](std::size_t cut) {
    return cut != first_turn && cut < last_user && last_user < messages.size() &&
           messages[cut].role != "user";
  });

  const auto drop_before = [&](std::size_t cut, auto& list) {
    std::remove_reference_t<decltype(list)> kept;
    for (std::size_t index = 0; index < list.size(); ++index) {
      if (index < first_turn || index >= cut || index == last_user) kept.push_back(std::move(list[index]));
    }
    list = std::move(kept);
  };
  const auto is_too_early = [&](std::size_t cut) {
    Chat trial;
    trial.memory.add(chat.memory.bytes() / kConversationCopies);
    trial.conversation = chat.conversation;
    trial.options = chat.options;
    trial.chat_template = chat.chat_template;
    trial.tools.choice = chat.tools.choice;
    trial.fields = chat.fields;
    drop_before(cut, trial.conversation.messages);
    drop_before(cut, trial.fields.of_messages);
    return !fits(std::move(trial));
  };
  if (!is_too_early(first_turn)) return;
  const std::size_t cut = *std::partition_point(cuts.begin(), cuts.end() - 1, is_too_early);
  drop_before(cut, chat.conversation.messages);
  drop_before(cut, chat.fields.of_messages);
}

}  // namespace moesaic
