#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/diagnostics.h"
#include "generate/input/chat_renderer.h"
#include "generate/options.h"
#include "generate/prepared_request.h"
#include "generate/request.h"
#include "generate/text_model.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

// Each fault names its flag. This needs no model, so call it before the weights are read.
void check_generator_options(const GeneratorOptions& options, const Diagnostics& diagnostics = {});

// Checks requests, gives them their defaults, and renders and tokenizes their prompts. All of that happens on
// the calling thread and is charged to its MemoryAccount. It may be used from several threads at once.
class InputProcessor {
 public:
  // The arguments must outlive this object.
  InputProcessor(const TextModel& model, const GeneratorOptions& options);

  // Throws an Error, which current_request_error() classifies.
  std::shared_ptr<const PreparedRequest> prepare(GenerateRequest request) const;

  // Both overloads return the tokens of a prompt, whether or not it fits the context. They stop once they
  // have more than `limit`.
  std::vector<TokenId> tokenize(std::string_view text, std::optional<bool> add_special_tokens = {},
                                std::size_t limit = SIZE_MAX) const;
  std::vector<TokenId> tokenize(Chat chat, std::optional<bool> add_special_tokens = {},
                                std::size_t limit = SIZE_MAX) const;

  const TextModel& model() const { return model_; }
  const ReplyFormat& reply_format() const { return reply_format_; }

 private:
  void add_prompts(std::vector<Prompt> prompts, const GenerateParams& params,
                   PreparedRequest& prepared) const;
  void add_chat(Chat chat, const GenerateParams& params, PreparedRequest& prepared) const;
  void make_room_for_reply(Chat& chat, const GenerateParams& params) const;

  const TextModel& model_;
  const GeneratorOptions& options_;
  const ReplyFormat reply_format_;
  const ChatRenderer renderer_;
  mutable std::atomic<std::uint64_t> last_group_{0};
};

}  // namespace moesaic
