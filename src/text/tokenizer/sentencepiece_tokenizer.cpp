#include <sentencepiece_processor.h>

#include <utility>

#include "core/error.h"
#include "core/io/files.h"
#include "core/memory/memory_budget.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/table_tokenizer.h"
#include "text/tokenizer/tokenizer_config.h"

namespace moesaic {
namespace {

// For each byte of text, SentencePiece keeps a symbol, its candidate merges and its offsets, and for each
// token a message.
constexpr std::size_t kLibraryBytesPerByte = 160;

// SentencePiece gives -1 for a token that the model does not have.
std::optional<TokenId> if_present(int id) { return id < 0 ? std::nullopt : std::optional(id); }

// Text is cut at added tokens, and each segment goes through SentencePiece alone.
class SentencePieceTokenizer final : public TableTokenizer {
 public:
  explicit SentencePieceTokenizer(const std::filesystem::path& file) {
    if (!model_.LoadFromSerializedProto(read_file(file)).ok())
      fail("{}: not a valid SentencePiece model", file.string());

    const TokenizerConfig config = TokenizerConfig::read(
        file.parent_path(),
        {.size = model_.GetPieceSize(), .find = [&](std::string_view text) { return find(text); }});
    bos_ = config.bos ? config.bos : if_present(model_.bos_id());
    eos_ = config.eos ? config.eos : if_present(model_.eos_id());
    if (config.add_bos.value_or(true) && bos_) frame_.before = {*bos_};
    if (config.add_eos && eos_) frame_.after = {*eos_};
    added_ = config.added_tokens;
    splitter_ = AddedTokenSplitter(added_);

    // The model's own control pieces are special too, but are not looked for in text unless they are added.
    std::vector<std::string_view> pieces;
    std::vector<AddedToken> marked;
    for (TokenId token = 0; token < model_.GetPieceSize(); ++token) {
      pieces.push_back(model_.IdToPiece(token));
      if (is_control(token))
        marked.push_back({.content = model_.IdToPiece(token), .id = token, .special = true});
    }
    marked.insert(marked.end(), config.added_tokens.begin(), config.added_tokens.end());
    fill_table(std::move(pieces), marked, [&](TokenId token) { return bytes_of(token); });
  }

  std::string normalize(std::string_view text) const override { return std::string(text); }

  // Whether leading spaces are dropped, and how many, is a setting that the library shows only by decoding.
  std::optional<std::string> opening_bytes(TokenId token) const override {
    if (!is_from_model(token) || model_.IsByte(token)) return std::string(bytes(token));
    if (model_.DecodeIds({token, token}).empty()) return std::nullopt;
    return model_.DecodeIds({token});
  }

  utf8::Replacement replacement() const override { return utf8::Replacement::PerByte; }

 private:
  void append_tokens(std::string_view text, Encoding& encoding) const override {
    std::vector<TokenId>& tokens = encoding.tokens;
    splitter_.split(text, encoding.breaker, tokens, [&](std::string_view segment) {
      encoding.stop_if_full();
      const std::size_t first = tokens.size();
      const std::vector<int> ids = encode_segment(encoding.join(segment), encoding.limit - first);
      tokens.insert(tokens.end(), ids.begin(), ids.end());
      spell_out_added_tokens(encoding, first, model_.unk_id(),
                             [&](std::string_view character) { append_character(character, tokens); });
      encoding.stop_if_full();
    });
  }

  // The library gives the unknown token for a byte that the model has no piece for.
  void append_character(std::string_view character, std::vector<TokenId>& tokens) const {
    if (const auto token = find(character)) return tokens.push_back(*token);
    for (const unsigned char byte : character)
      tokens.push_back(model_.PieceToId(fmt::format("<0x{:02X}>", byte)));
  }

  // The library encodes only whole texts, so this tries ever longer prefixes. Cutting a text changes only its
  // last few tokens, and those are dropped.
  std::vector<int> encode_segment(std::string_view text, std::size_t limit) const {
    constexpr std::size_t kUnsettledTokens = 256;
    constexpr std::size_t kAmpleBytesPerToken = 8;
    const std::size_t enough_tokens = std::min(limit, text.size()) + 1 + kUnsettledTokens;
    for (std::size_t bytes = kAmpleBytesPerToken * enough_tokens;; bytes *= 2) {
      const std::string_view start = text.substr(0, utf8::character_start(text, bytes));
      const MemoryLease memory(kLibraryBytesPerByte * start.size());
      std::vector<int> ids;
      if (const auto status = model_.Encode(start, &ids); !status.ok())
        fail("tokenizer.model: {}", status.message());
      if (start.size() == text.size()) return ids;
      if (ids.size() < enough_tokens) continue;
      ids.resize(ids.size() - kUnsettledTokens);
      return ids;
    }
  }

  std::optional<TokenId> find(std::string_view text) const {
    const TokenId token = model_.PieceToId(text);
    return model_.IdToPiece(token) == text ? std::optional(token) : std::nullopt;
  }

  bool is_control(TokenId token) const { return model_.IsControl(token) || model_.IsUnknown(token); }

  // Returns false for a token that is written out as it stands.
  bool is_from_model(TokenId token) const {
    return token >= 0 && token < model_.GetPieceSize() && !is_special(token) && !is_control(token) &&
           piece(token) == model_.IdToPiece(token);
  }

  std::string bytes_of(TokenId token) const {
    if (!is_from_model(token)) return std::string(piece(token));
    if (const auto byte = model_.IsByte(token) ? from_byte_piece(piece(token)) : std::nullopt) return {*byte};
    return replace_all(piece(token), "▁", " ");
  }

  sentencepiece::SentencePieceProcessor model_;
  AddedTokenSplitter splitter_;
};

}  // namespace

std::unique_ptr<Tokenizer> load_sentencepiece_tokenizer(const std::filesystem::path& file) {
  return std::make_unique<SentencePieceTokenizer>(file);
}

}  // namespace moesaic
