#include "text/tokenizer/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/utf8.h"
#include "text/tokenizer/byte_spelling.h"

namespace moesaic {
namespace {

constexpr std::int32_t kNone = -1;

void refuse_other_models(const JsonView& model) {
  // The oldest files do not name their type.
  if ((model["type"] || !model["merges"]) && model["type"].required_string() != "BPE")
    model["type"].reject("not supported");
  if (!model["vocab"] || !model["vocab"].keys().empty()) model["vocab"].reject("expected an object");
  if (!model["merges"].is_array()) model["merges"].reject("expected a list");
  if (model["dropout"].number().value_or(0) != 0)
    model["dropout"].reject("random tokenization is not supported");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix] && !model[affix].required_string().empty()) model[affix].reject("not supported");
  }
}

}  // namespace

Bpe::Bpe(const JsonView& model, Vocabulary vocabulary, const StringList& merges)
    : vocabulary_(std::move(vocabulary)),
      fuse_unknown_(model["fuse_unk"].boolean().value_or(false)),
      whole_words_first_(model["ignore_merges"].boolean().value_or(false)) {
  refuse_other_models(model);
  read_merges(model["merges"], merges);
  index_merges();
  if (model["byte_fallback"].boolean().value_or(false)) {
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary_.find(to_byte_piece(byte));
  }
  // Byte-level files may name an unknown token that they neither hold nor need.
  if (model["unk_token"]) unknown_ = vocabulary_.find(model["unk_token"].required_string());
}

Bpe::Bpe(Vocabulary ranked) : vocabulary_(std::move(ranked)), fuse_unknown_(false), whole_words_first_(true) {
  const std::vector<std::string_view> pieces = vocabulary_.pieces_by_id();
  for (TokenId token = 0; token < std::ssize(pieces); ++token) {
    const std::string_view piece = pieces[token];
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      const std::optional<TokenId> left = vocabulary_.find(piece.substr(0, cut));
      const std::optional<TokenId> right = left ? vocabulary_.find(piece.substr(cut)) : std::nullopt;
      if (right) merges_.push_back({.left = *left, .right = *right, .rank = token, .result = token});
    }
  }
  index_merges();
}

void Bpe::read_merges(const JsonView& setting, const StringList& merges) {
  merges_.reserve(merges.size() / 2);
  std::string joined;
  for (std::size_t i = 0; i < merges.size(); i += 2) {
    const auto rank = static_cast<std::int32_t>(i / 2);
    const auto id_of = [&](std::string_view piece) {
      const auto token = vocabulary_.find(piece);
      if (!token) fail("{}[{}]: {:?} is not in the vocabulary", setting.where(), rank, piece);
      return *token;
    };
    joined.assign(merges[i]).append(merges[i + 1]);
    merges_.push_back({id_of(merges[i]), id_of(merges[i + 1]), rank, id_of(joined)});
  }
}

void Bpe::index_merges() {
  // A pair that is listed twice has its later rank.
  std::ranges::sort(merges_, {},
                    [](const Merge& merge) { return std::tuple(merge.left, merge.right, -merge.rank); });

  first_merge_.assign(merges_.empty() ? 1 : merges_.back().left + 2, 0);
  for (const Merge& merge : merges_) ++first_merge_[merge.left + 1];
  std::partial_sum(first_merge_.begin(), first_merge_.end(), first_merge_.begin());
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  if (left + 1 >= std::ssize(first_merge_)) return nullptr;
  const Merge* end = merges_.data() + first_merge_[left + 1];
  const Merge* found =
      std::ranges::lower_bound(merges_.data() + first_merge_[left], end, right, {}, &Merge::right);
  return found != end && found->right == right ? found : nullptr;
}

// A character outside the vocabulary becomes its bytes, or else the unknown token, or else nothing.
void Bpe::spell(std::string_view word, std::vector<Symbol>& symbols) const {
  const auto add = [&](TokenId token) {
    const auto position = static_cast<std::int32_t>(symbols.size());
    if (position > 0) symbols.back().next = position;
    symbols.push_back({.token = token, .previous = position - 1, .next = kNone});
  };
  const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte].has_value(); };

  bool unknown_pending = false;
  while (!word.empty()) {
    const std::string_view character = word.substr(0, utf8::first(word).size);
    word.remove_prefix(character.size());
    if (const auto token = vocabulary_.find(character)) {
      if (std::exchange(unknown_pending, false)) add(*unknown_);
      add(*token);
    } else if (std::ranges::all_of(character, has_token)) {
      for (const unsigned char byte : character) add(*byte_tokens_[byte]);
    } else if (unknown_) {
      if (std::exchange(unknown_pending, true) && !fuse_unknown_) add(*unknown_);
    }
  }
  if (unknown_pending) add(*unknown_);
}

void Bpe::merge(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const {
  const auto merge_at = [&](std::int32_t position) -> const Merge* {
    if (position == kNone || symbols[position].next == kNone) return nullptr;
    return find_merge(symbols[position].token, symbols[symbols[position].next].token);
  };
  const auto consider = [&](std::int32_t position) {
    if (const Merge* possible = merge_at(position)) {
      heap.push_back({possible->rank, position, possible->result});
      std::ranges::push_heap(heap, std::greater());
    }
  };

  for (std::int32_t position = 0; position < std::ssize(symbols); ++position) consider(position);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const Candidate best = heap.back();
    heap.pop_back();
    const Merge* current = merge_at(best.position);
    if (!current || current->result != best.result) continue;

    Symbol& left = symbols[best.position];
    left.token = best.result;
    // Unlinking the right symbol also voids the candidates that start at it.
    left.next = std::exchange(symbols[left.next].next, kNone);
    if (left.next != kNone) symbols[left.next].previous = best.position;
    consider(left.previous);
    consider(best.position);
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& tokens) const {
  if (const auto whole = whole_words_first_ ? vocabulary_.find(word) : std::nullopt)
    return tokens.push_back(*whole);

  // A byte gives at most one symbol, and the heap holds at most two candidates for each.
  scratch.memory_.cover(word.size() * (sizeof(Symbol) + 2 * sizeof(Candidate)));
  std::vector<Symbol>& symbols = scratch.symbols_;
  symbols.clear();
  symbols.reserve(word.size());
  scratch.heap_.reserve(2 * word.size());
  spell(word, symbols);
  if (symbols.empty()) return;
  merge(symbols, scratch.heap_);
  for (std::int32_t position = 0; position != kNone; position = symbols[position].next) {
    tokens.push_back(symbols[position].token);
  }
}

}  // namespace moesaic
