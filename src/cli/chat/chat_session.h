#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/chat/chat_model.h"
#include "cli/chat/terminal.h"

namespace moesaic {

struct ChatSessionOptions {
  std::optional<std::string> system;
  bool shows_stats = false;
};

// Holds one conversation between a terminal and a model.
class ChatSession {
 public:
  ChatSession(ChatModel& model, Terminal& terminal, const ChatSessionOptions& options);

  // Answers messages and obeys commands, until the input ends or says /exit.
  void converse();
  // Leaves the conversation as it was if it throws.
  void answer(std::string message);

 private:
  std::optional<int> make_room(std::vector<ChatTurn>& turns) const;
  bool forget_oldest(std::vector<ChatTurn>& turns) const;
  std::string write_reply(const std::vector<ChatTurn>& turns, std::optional<int> room) const;

  ChatModel& model_;
  Terminal& terminal_;
  const ChatModel::GoesOn goes_on_ = [this] { return !terminal_.interrupted(); };
  const bool shows_stats_;
  const int first_exchange_;  // The exchanges start at this index in `turns_`, after the system message.
  std::vector<ChatTurn> turns_;
};

}  // namespace moesaic
