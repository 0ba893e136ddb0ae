#include "text/tokenizer/added_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "core/utf8.h"

namespace moesaic {

AddedTokenSplitter::AddedTokenSplitter(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)),
      word_character_(Pattern::regex(fmt::format("[{}]", kWordCharacters), "single_word")) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<unsigned char>(token.content.front()));
}

// The sorted list serves as a trie: the tokens that share a prefix are neighbours, the shortest first.
const AddedToken* AddedTokenSplitter::longest_prefix_of(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (std::size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_of = [depth](const AddedToken& token) -> int {
      return depth < token.content.size() ? static_cast<unsigned char>(token.content[depth]) : -1;
    };
    candidates =
        std::ranges::equal_range(candidates, int{static_cast<unsigned char>(text[depth])}, {}, byte_of);
    if (!candidates.empty() && candidates.front().content.size() == depth + 1) longest = &candidates.front();
  }
  return longest;
}

bool AddedTokenSplitter::has_token_with_prefix(std::string_view text) const {
  const auto first = std::ranges::lower_bound(
      tokens_, text, {}, [](const AddedToken& token) { return std::string_view(token.content); });
  return first != tokens_.end() && first->content.starts_with(text);
}

bool AddedTokenSplitter::touches_word(std::string_view before, std::string_view after) const {
  return (!before.empty() &&
          word_character_.occurs_in(before.substr(before.size() - utf8::last(before).size))) ||
         (!after.empty() && word_character_.occurs_in(after.substr(0, utf8::first(after).size)));
}

void AddedTokenSplitter::split(std::string_view text, std::string_view breaker, std::vector<TokenId>& tokens,
                               const std::function<void(std::string_view)>& encode_segment) const {
  std::size_t done = 0;
  // The search goes on inside swallowed white space, where it may find more tokens. Remembering where that
  // space ends keeps the work linear.
  std::size_t space_end = 0;
  for (std::size_t position = 0; position < text.size();) {
    const AddedToken* token =
        may_start_with(text[position]) ? longest_prefix_of(text.substr(position)) : nullptr;
    if (!token) {
      ++position;
      continue;
    }
    std::size_t begin = position;
    std::size_t end = position += token->content.size();
    // Only a token of one character can be found although a breaker follows its first.
    if (!breaker.empty() && text.substr(begin + utf8::first(token->content).size).starts_with(breaker))
      continue;
    if (token->single_word && touches_word(text.substr(0, begin), text.substr(end))) continue;
    if (token->lstrip)
      begin = begin <= done ? done : begin - utf8::trailing_space(text.substr(done, begin - done));
    if (token->rstrip) {
      end = std::max(end, space_end);
      space_end = end += utf8::leading_space(text.substr(end));
    }
    if (done < begin) encode_segment(text.substr(done, begin - done));
    if (begin < end) tokens.push_back(token->id);
    done = end;
  }
  if (done < text.size()) encode_segment(text.substr(done));
}

}  // namespace moesaic
