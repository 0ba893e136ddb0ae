#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/json_view.h"
#include "core/memory/memory_budget.h"
#include "core/token.h"
#include "text/tokenizer/string_list.h"
#include "text/tokenizer/vocabulary.h"

namespace moesaic {

// In byte-pair encoding, a word starts as one token per character. The best-ranked pair of neighbours then
// merges, leftmost first, until none can.
class Bpe {
 public:
  // Scratch is working memory that one thread reuses from word to word.
  class Scratch;

  // `model` is that key of tokenizer.json. `merges` holds the left and right piece of each merge in turn.
  Bpe(const JsonView& model, Vocabulary vocabulary, const StringList& merges);
  // This is tiktoken's form, which lists no merges. Any two neighbours that spell a token may merge, and the
  // token's id is their rank.
  explicit Bpe(Vocabulary ranked);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<TokenId> unknown() const { return unknown_; }
  // Takes O(n log n) time in the length of the word.
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& tokens) const;

 private:
  struct Merge {
    TokenId left;
    TokenId right;
    std::int32_t rank;
    TokenId result;
  };

  // A Symbol is a node in a doubly linked list over a word.
  struct Symbol {
    TokenId token;
    std::int32_t previous;
    std::int32_t next;
  };

  // A Candidate is a merge that was possible when it was queued.
  struct Candidate {
    std::int32_t rank;
    std::int32_t position;  // This is the position of the left symbol.
    TokenId result;
    auto operator<=>(const Candidate&) const = default;
  };

  void read_merges(const JsonView& setting, const StringList& merges);
  void index_merges();
  const Merge* find_merge(TokenId left, TokenId right) const;
  void spell(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;               // sorted by left token, then right
  std::vector<std::uint32_t> first_merge_;  // [token]: where the merges with it on the left begin
  std::array<std::optional<TokenId>, 256> byte_tokens_;  // All entries are empty without byte fallback.
  std::optional<TokenId> unknown_;
  bool fuse_unknown_;
  bool whole_words_first_;
};

class Bpe::Scratch {
  friend Bpe;
  MemoryLease memory_;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
};

}  // namespace moesaic
