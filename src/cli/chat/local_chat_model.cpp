#include "cli/chat/local_chat_model.h"

#include <stdexcept>
#include <utility>

#include "generate/run_batch.h"
#include "text/chat/conversation.h"

namespace moesaic {
namespace {

Chat chat_of(const std::vector<ChatTurn>& turns) {
  Chat chat;
  for (const ChatTurn& turn : turns) {
    chat::Message& message = chat.conversation.messages.emplace_back();
    message.role = turn.role;
    message.parts = {turn.text};
  }
  return chat;
}

// A failed engine ends the program, so this is no Error, which in a terminal only costs the user one message.
std::runtime_error engine_failure(const Error& fault) {
  return std::runtime_error(fmt::format("the engine failed: {}", fault.what()));
}

}  // namespace

LocalChatModel::LocalChatModel(TextModel& model, const GeneratorOptions& options, GenerateParams params)
    : model_(model), generator_(model, options), params_(std::move(params)) {
  params_.clips_max_tokens = true;
}

std::optional<ChatModel::PromptSize> LocalChatModel::measure(const std::vector<ChatTurn>& turns,
                                                             const GoesOn& /*goes_on*/) {
  return PromptSize{std::ssize(generator_.inputs().tokenize(chat_of(turns))), model_.info().max_model_len};
}

int LocalChatModel::reply_limit(int room) const {
  return model_.defaults().reply_tokens(params_.max_tokens, room);
}

ChatModel::Ending LocalChatModel::reply(const std::vector<ChatTurn>& turns, std::optional<int> /*room*/,
                                        const Show& show, const GoesOn& goes_on) {
  const auto request = generator_.inputs().prepare(
      {.input = chat_of(turns), .params = params_, .reply_cost = {.is_streamed = true}});
  // Harmony's markup is neither for reading nor for the next prompt.
  const bool shows_blocks = generator_.inputs().reply_format().is_harmony();
  Ending ending;
  const auto on_output = [&](const ChoiceOutput& output) {
    if (shows_blocks) {
      for (const ReplyEvent& event : output.events) {
        const auto* const delta = std::get_if<BlockDelta>(&event);
        if (delta != nullptr && delta->kind != BlockKind::ToolCall) show(delta->kind, delta->text);
      }
    } else if (!output.raw_text.empty()) {
      show(BlockKind::Text, output.raw_text);
    }
    ending.tokens = output.usage.generated_tokens;
    if (const Finish* const finish = output.finish())
      ending.reason =
          finish->reason == FinishReason::Length ? Ending::Reason::CutOff : Ending::Reason::Finished;
    return goes_on();
  };
  try {
    run_request(generator_, request, on_output, goes_on);
  } catch (const RequestError& fault) {
    throw engine_failure(fault);
  } catch (const Error& fault) {
    if (model_.engine().healthy()) throw;
    throw engine_failure(fault);
  }
  return ending;
}

}  // namespace moesaic
