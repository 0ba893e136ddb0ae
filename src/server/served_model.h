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
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }

  // The tokens that end a reply. The first is the main one, which is the tokenizer's if it has one.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }
  // A text longer than this overflows the context however it is tokenized.
  std::size_t max_prompt_bytes() const { return max_prompt_bytes_; }

 private:
  // First, so that a checkpoint of an unknown kind is reported as that, whatever else it lacks.
  Engine engine_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::vector<TokenId> end_tokens_;
  std::size_t max_prompt_bytes_;
};

}  // namespace moesaic
