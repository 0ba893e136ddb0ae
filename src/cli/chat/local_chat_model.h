#pragma once

#include "cli/chat/chat_model.h"
#include "generate/generator.h"

namespace moesaic {

// Runs the model in this process.
class LocalChatModel final : public ChatModel {
 public:
  LocalChatModel(TextModel& model, const GeneratorOptions& options, GenerateParams params);

  std::optional<PromptSize> measure(const std::vector<ChatTurn>& turns, const GoesOn& goes_on) override;
  int reply_limit(int room) const override;
  Ending reply(const std::vector<ChatTurn>& turns, std::optional<int> room, const Show& show,
               const GoesOn& goes_on) override;

 private:
  TextModel& model_;
  Generator generator_;
  GenerateParams params_;
};

}  // namespace moesaic
