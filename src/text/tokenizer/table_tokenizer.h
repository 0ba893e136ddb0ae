#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/memory/memory_budget.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/frame.h"
#include "text/tokenizer/string_list.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// TableTokenizer has what the tokenizers of all file formats share: a table of every token, and the frame
// around a text.
class TableTokenizer : public Tokenizer {
 public:
  std::vector<TokenId> encode_up_to(std::string_view text, bool add_special_tokens, std::size_t limit,
                                    std::string_view breaker) const final;
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const final;

  std::string_view bytes(TokenId token) const final { return has(token) ? bytes_[token] : ""; }
  std::string_view piece(TokenId token) const final { return has(token) ? pieces_[token] : ""; }
  bool is_special(TokenId token) const final { return has(token) && special_[token]; }
  std::span<const AddedToken> added_tokens() const final { return added_; }
  int size() const final { return static_cast<int>(pieces_.size()); }
  const Frame& frame() const final { return frame_; }
  std::optional<TokenId> bos() const final { return bos_; }
  std::optional<TokenId> eos() const final { return eos_; }

 protected:
  // An Encoding holds the tokens of a text so far.
  struct Encoding {
    // Call this before more work. It leaves append_tokens() by an exception if the tokens exceed the limit.
    void stop_if_full() const;

    // Returns `segment` without its breakers. The result lives until the next call.
    std::string_view join(std::string_view segment);

    std::vector<TokenId> tokens;
    std::size_t limit = 0;
    std::string_view breaker;
    bool was_broken = false;  // The latest segment had a breaker.
    std::string joined;
    MemoryLease memory;  // The lease covers `joined`.
  };

  // A vocabulary may reach an added token from plain text too, by merges or as a user-defined piece. If the
  // encoding has a breaker, this replaces each such token from `first` on, by calling `append_character` for
  // each of its characters. The `unknown` token stays, because it stands for other text than its own
  // spelling.
  void spell_out_added_tokens(Encoding& encoding, std::size_t first, std::optional<TokenId> unknown,
                              const std::function<void(std::string_view)>& append_character) const;

  // Fills the table with `pieces`, which is indexed by id, overridden by `added`. `bytes_of` may ask for the
  // piece of its token, and whether it is special.
  void fill_table(std::vector<std::string_view> pieces, std::span<const AddedToken> added,
                  const std::function<std::string(TokenId)>& bytes_of);

  std::vector<AddedToken> added_;  // sorted by id
  std::optional<TokenId> bos_;
  std::optional<TokenId> eos_;
  Frame frame_;

 private:
  // `text` is valid UTF-8.
  virtual void append_tokens(std::string_view text, Encoding& encoding) const = 0;

  bool has(TokenId token) const { return token >= 0 && token < size(); }

  StringList pieces_;
  StringList bytes_;
  std::vector<bool> special_;
};

// These load a tokenizer.json, a tokenizer.model and a tiktoken.model. The files that configure each lie
// beside it.
std::unique_ptr<Tokenizer> load_json_tokenizer(const std::filesystem::path& file);
std::unique_ptr<Tokenizer> load_sentencepiece_tokenizer(const std::filesystem::path& file);
std::unique_ptr<Tokenizer> load_tiktoken_tokenizer(const std::filesystem::path& file);

}  // namespace moesaic
