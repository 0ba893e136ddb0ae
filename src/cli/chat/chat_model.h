#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "generate/events.h"

namespace moesaic {

struct ChatTurn {
  std::string role;
  std::string text;
};

// The model refused a prompt, and might take a shorter one.
class ContextFull : public Error {
 public:
  using Error::Error;
};

// A ChatModel is what `moesaic chat` talks to. An Error from it concerns one message, and any other exception
// ends the chat.
class ChatModel {
 public:
  struct PromptSize {
    std::ptrdiff_t tokens = 0;
    int context = 0;
  };
  struct Ending {
    enum class Reason { Finished, CutOff, Stopped };

    Reason reason = Reason::Stopped;
    std::optional<std::size_t> tokens;  // A server may not report how many it generated.
  };
  // The kind is Reasoning or Text, and the text is not empty.
  using Show = std::function<void(BlockKind kind, std::string_view text)>;
  // This is asked at least once a second whether the user is still waiting.
  using GoesOn = std::function<bool()>;

  virtual ~ChatModel() = default;

  // Returns nothing if the model cannot tell. reply() then throws ContextFull for a prompt that is too long.
  virtual std::optional<PromptSize> measure(const std::vector<ChatTurn>& turns, const GoesOn& goes_on) = 0;
  // Returns how many tokens a reply may have, if the context has `room` for that many more.
  virtual int reply_limit(int room) const = 0;
  virtual Ending reply(const std::vector<ChatTurn>& turns, std::optional<int> room, const Show& show,
                       const GoesOn& goes_on) = 0;
};

}  // namespace moesaic
