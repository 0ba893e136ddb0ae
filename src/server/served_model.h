#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// A checkpoint, loaded for text in and text out. Every method may be called from any thread.
class ServedModel {
 public:
  // `chat_template_source` replaces the checkpoint's own template.
  ServedModel(const std::filesystem::path& folder, const EngineOptions& options,
              const std::optional<std::string>& chat_template_source);

  Engine& engine() { return engine_; }
  const ModelInfo& info() const { return engine_.info(); }
  const Tokenizer& tokenizer() const { return *text_.tokenizer; }
  const std::optional<ChatTemplate>& chat_template() const { return text_.chat_template; }

  // The tokens that end a reply. The first is the main one, which is the tokenizer's if it has one.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }
  // A text longer than this overflows the context however it is tokenized.
  std::size_t max_prompt_bytes() const { return max_prompt_bytes_; }

 private:
  struct Text {
    std::unique_ptr<Tokenizer> tokenizer;
    std::optional<ChatTemplate> chat_template;
  };
  static Text load_text(const std::filesystem::path& folder, const EngineOptions& options,
                        const std::optional<std::string>& chat_template_source);

  Text text_;  // before the engine, whose weights may take minutes to read
  Engine engine_;
  std::vector<TokenId> end_tokens_;
  std::size_t max_prompt_bytes_;
};

}  // namespace moesaic
