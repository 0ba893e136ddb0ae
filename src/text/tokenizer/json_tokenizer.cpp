#include <utility>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/piece_decoder.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/table_tokenizer.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool has_qwen3_5_tokenizer(const std::filesystem::path& folder) {
  try {
    const JsonView config = JsonView::read(folder / "config.json");
    const auto type = config["model_type"].string().value_or("");
    return type.starts_with("qwen3_5") || type.starts_with("qwen4");
  } catch (const Error&) {
    return false;  // A tokenizer needs no config.json, and the model's loader reports a faulty one.
  }
}

// Qwen3.5's checkpoints name Qwen2's class, so tools that saved them again wrote Qwen2's regex, which splits
// words at their marks. transformers replaces it too.
std::optional<PreTokenizer::RegexReplacement> regex_replacement(const std::filesystem::path& folder) {
  if (!has_qwen3_5_tokenizer(folder)) return std::nullopt;
  return PreTokenizer::RegexReplacement{kQwen2Words, kQwen35Words};
}

// A JsonTokenizer runs the pipeline of the tokenizers library: added tokens -> normalizer -> normalized added
// tokens -> pre-tokenizer -> BPE -> frame.
//
// It follows tokenizer.json as written, as that library does, but for Qwen3.5's regex. transformers 5
// rebuilds some pipelines from the class name, and so splits SmolLM2's digits differently in rare cases.
class JsonTokenizer final : public TableTokenizer {
 public:
  JsonTokenizer(TokenizerFile file, const std::filesystem::path& folder)
      : bpe_(file.settings["model"], std::move(file.vocabulary), file.merges),
        normalizer_(file.settings["normalizer"]),
        pre_tokenizer_(file.settings["pre_tokenizer"], regex_replacement(folder)),
        decoder_(file.settings["decoder"]) {
    std::vector<std::string_view> pieces = bpe_.vocabulary().pieces_by_id();
    TokenizerConfig config = TokenizerConfig::read(
        folder, {.size = static_cast<int>(pieces.size()),
                 .find = [&](std::string_view text) { return bpe_.vocabulary().find(text); },
                 .added_tokens = file.settings["added_tokens"].items()});
    bos_ = config.bos;
    eos_ = config.eos;
    added_ = config.added_tokens;
    frame_ = Frame::read(file.settings["post_processor"]);
    // DeepSeek's files ask for their BOS in this way alone.
    if (frame_.before.empty() && config.add_bos.value_or(false) && bos_) frame_.before = {*bos_};

    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : config.added_tokens) {
      if (token.normalized) token.content = normalizer_(token.content);
      (token.normalized ? normalized : raw).push_back(token);
    }
    raw_tokens_ = AddedTokenSplitter(std::move(raw));
    normalized_tokens_ = AddedTokenSplitter(std::move(normalized));
    fill_table(std::move(pieces), config.added_tokens,
               [&](TokenId token) { return decoder_.bytes(piece(token), /*opens_text=*/false); });
  }

  std::string normalize(std::string_view text) const override { return normalizer_(text); }

  std::optional<std::string> opening_bytes(TokenId token) const override {
    return decoder_.bytes(piece(token), /*opens_text=*/true);
  }

  utf8::Replacement replacement() const override { return decoder_.replacement(); }

 private:
  void append_tokens(std::string_view text, Encoding& encoding) const override {
    std::vector<TokenId>& tokens = encoding.tokens;
    Bpe::Scratch scratch;
    const std::function append = [&](std::string_view word) { bpe_.encode(word, scratch, tokens); };
    const PreTokenizer::Sink encode_word = [&](Word word) {
      encoding.stop_if_full();
      const std::size_t first = tokens.size();
      append(word.text);
      spell_out_added_tokens(encoding, first, bpe_.unknown(), append);
    };
    raw_tokens_.split(text, encoding.breaker, tokens, [&](std::string_view raw) {
      const std::string normal = normalizer_(raw);
      normalized_tokens_.split(normal, encoding.breaker, tokens, [&](std::string_view segment) {
        const bool opens_input = raw.data() == text.data() && segment.data() == normal.data();
        segment = encoding.join(segment);
        if (!segment.empty()) pre_tokenizer_.split({segment, opens_input}, encode_word);
      });
    });
  }

  Bpe bpe_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  PieceDecoder decoder_;
  AddedTokenSplitter raw_tokens_;
  AddedTokenSplitter normalized_tokens_;
};

}  // namespace

std::unique_ptr<Tokenizer> load_json_tokenizer(const std::filesystem::path& file) {
  return std::make_unique<JsonTokenizer>(TokenizerFile::read(file), file.parent_path());
}

}  // namespace moesaic
