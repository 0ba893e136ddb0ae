#pragma once

#include <string>

#include "cli/chat/chat_model.h"
#include "core/json.h"
#include "generate/params.h"
#include "tools/client/api_client.h"

namespace moesaic {

// Talks to a server's streamed chat completions. Every Error opens with the URL that was asked.
class RemoteChatModel final : public ChatModel {
 public:
  // Asks the server for its models, so that a wrong address or key shows before anything is typed. `url` may
  // end in /v1.
  RemoteChatModel(std::string_view url, const RemoteOptions& options, GenerateParams params);

  const std::string& name() const { return name_; }

  std::optional<PromptSize> measure(const std::vector<ChatTurn>& turns, const GoesOn& goes_on) override;
  int reply_limit(int room) const override;
  Ending reply(const std::vector<ChatTurn>& turns, std::optional<int> room, const Show& show,
               const GoesOn& goes_on) override;

 private:
  std::string choose_name(const std::optional<std::string>& given);
  Json request_for(const std::vector<ChatTurn>& turns) const;

  ApiClient client_;
  GenerateParams params_;
  std::string name_;
};

}  // namespace moesaic
