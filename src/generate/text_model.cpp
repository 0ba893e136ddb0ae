#include "generate/text_model.h"

#include <algorithm>

#include "core/error.h"
#include "models/registry.h"
#include "text/parsers/harmony.h"
#include "text/parsers/reply_format.h"
#include "text/tokenizer/added_tokens.h"

namespace moesaic {
namespace {

std::vector<TokenId> collect_end_tokens(const Tokenizer& tokenizer, std::vector<TokenId> tokens) {
  if (const auto main = tokenizer.eos()) {
    std::erase(tokens, *main);
    tokens.insert(tokens.begin(), *main);
  }
  if (!tokenizer.is_harmony()) return tokens;
  // The first release of gpt-oss does not list <|call|>, and would go on to make up the call's result.
  for (const AddedToken& token : tokenizer.added_tokens()) {
    if (std::ranges::count(harmony::kStopTokens, token.content) > 0 &&
        std::ranges::count(tokens, token.id) == 0)
      tokens.push_back(token.id);
  }
  return tokens;
}

// Applying --hf-overrides logs the keys that have no effect, as the engine does too. To avoid logging them
// twice, the overrides apply here only if they name `eos_token_id`.
Config config_for_end_tokens(const std::filesystem::path& folder, const EngineOptions& options) {
  const auto& overrides = options.hf_overrides;
  const bool matters = overrides && overrides->find("eos_token_id") != std::string::npos;
  return Config::of_model(folder, matters ? overrides : std::nullopt);
}

std::size_t longest_piece_bytes(const Tokenizer& tokenizer) {
  std::size_t longest = 0;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    longest = std::max(longest, tokenizer.piece(token).size());
  }
  return longest;
}

}  // namespace

ModelText ModelText::load(const std::filesystem::path& folder,
                          const std::optional<std::string>& chat_template_source, TokenizerMode mode,
                          const Diagnostics& diagnostics) {
  ModelText text;
  diagnostics.attempt([&] { text.tokenizer = Tokenizer::load(folder); });
  diagnostics.attempt([&] {
    const auto chat_template = chat::load_template(folder, chat_template_source, mode);
    if (chat_template && text.tokenizer) text.prompter.emplace(*chat_template, *text.tokenizer);
  });
  return text;
}

TextModel::TextModel(const std::filesystem::path& folder, const std::filesystem::path& tokenizer_folder,
                     const EngineOptions& options, const TemplateChoice& template_choice,
                     std::function<void(bool failed)> ended)
    : engine_options_(options),
      tokenizer_folder_(tokenizer_folder),
      chat_template_source_(template_choice.source),
      tokenizer_mode_(template_choice.mode_for(folder, options.hf_overrides)),
      text_(load_text(folder)),
      defaults_(read_generation_defaults(folder, config_for_end_tokens(folder, options), options)),
      engine_(folder, options, {text_.tokenizer, std::move(ended)}),
      end_tokens_(collect_end_tokens(tokenizer(), defaults_.eos_tokens)),
      marker_tokens_(moesaic::marker_tokens(tokenizer())),
      longest_token_bytes_(longest_piece_bytes(tokenizer())) {}

ModelText TextModel::load_text(const std::filesystem::path& folder) const {
  try {
    return ModelText::load(tokenizer_folder_, chat_template_source_, tokenizer_mode_);
  } catch (const Error&) {
    // A checkpoint of an unknown kind is reported as that, whatever else it lacks.
    open_model(folder, Config::of_model(folder, engine_options_.hf_overrides),
               {engine_options_.quantization});
    throw;
  }
}

}  // namespace moesaic
