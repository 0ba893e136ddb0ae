#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/engine_client.h"
#include "core/diagnostics.h"
#include "generate/defaults.h"
#include "generate/template_choice.h"
#include "text/chat/prompter.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// ModelText holds a tokenizer and its chat template.
struct ModelText {
  // `chat_template_source` replaces the template in `folder`. If faults are collected, a member that one has
  // spoilt stays empty.
  static ModelText load(const std::filesystem::path& folder,
                        const std::optional<std::string>& chat_template_source, TokenizerMode mode,
                        const Diagnostics& diagnostics = {});

  std::shared_ptr<const Tokenizer> tokenizer;
  std::optional<chat::Prompter> prompter;  // empty if there is no chat template
};

// A checkpoint, loaded for text in and text out. Every method may be called from any thread.
class TextModel {
 public:
  // For `ended`, see EngineHost.
  TextModel(const std::filesystem::path& folder, const std::filesystem::path& tokenizer_folder,
            const EngineOptions& options, const TemplateChoice& template_choice,
            std::function<void(bool failed)> ended);

  EngineClient& engine() { return engine_; }
  const EngineClient& engine() const { return engine_; }
  const EngineOptions& engine_options() const { return engine_options_; }
  const ModelInfo& info() const { return engine_.info(); }
  const GenerationDefaults& defaults() const { return defaults_; }
  const Tokenizer& tokenizer() const { return *text_.tokenizer; }
  // The prompter is empty if the model has no chat template.
  const std::optional<chat::Prompter>& prompter() const { return text_.prompter; }
  const std::optional<std::string>& chat_template_source() const { return chat_template_source_; }
  TokenizerMode tokenizer_mode() const { return tokenizer_mode_; }
  const std::filesystem::path& tokenizer_folder() const { return tokenizer_folder_; }

  // Returns the tokens that end a reply. The first is the main one, which is the tokenizer's if it has one.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }
  // Returns the special tokens that mark reasoning or tool calls, and so belong in a reply's text.
  const std::vector<TokenId>& marker_tokens() const { return marker_tokens_; }
  // No token stands for more text than this.
  std::size_t longest_token_bytes() const { return longest_token_bytes_; }

 private:
  ModelText load_text(const std::filesystem::path& folder) const;

  const EngineOptions engine_options_;
  const std::filesystem::path tokenizer_folder_;
  const std::optional<std::string> chat_template_source_;
  const TokenizerMode tokenizer_mode_;
  // The text and the defaults load before the engine, whose weights may take minutes to read.
  ModelText text_;
  const GenerationDefaults defaults_;
  EngineClient engine_;
  std::vector<TokenId> end_tokens_;
  std::vector<TokenId> marker_tokens_;
  std::size_t longest_token_bytes_;
};

}  // namespace moesaic
