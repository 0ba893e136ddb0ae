#include "text/schema/matching/token_index.h"

#include <algorithm>
#include <utility>

#include "core/utf8.h"

namespace moesaic {
namespace {

std::u32string bytes_of(std::string_view text) {
  std::u32string symbols;
  for (const unsigned char byte : text) symbols += byte;
  return symbols;
}

std::u32string characters_of(std::string_view text) {
  std::u32string symbols;
  for (; !text.empty(); text.remove_prefix(utf8::first(text).size)) symbols += utf8::first(text).code;
  return symbols;
}

bool is_plain(std::string_view text) {
  const auto is_plain_character = [](char32_t code) { return TokenIndex::plain_characters(code, code) == 1; };
  return utf8::is_valid(text) && std::ranges::all_of(characters_of(text), is_plain_character);
}

}  // namespace

std::size_t TokenIndex::plain_characters(char32_t first, char32_t last) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {' ', '!'}, {'#', '['}, {']', 0x2027}, {0x202A, 0xD7FF}, {0xE000, 0x10FFFF}};
  std::size_t count = 0;
  for (const auto& [low, high] : kRanges) {
    if (low <= last && first <= high) count += std::min(last, high) - std::max(first, low) + 1;
  }
  return count;
}

TokenIndex::TokenIndex(std::vector<std::string> texts) : texts_(std::move(texts)) {
  std::vector<TokenTrie::Entry> all, not_plain, plain;
  for (TokenId token = 0; token < size(); ++token) {
    const std::string_view text = texts_[token];
    if (text.empty()) continue;
    all.push_back({bytes_of(text), token});
    is_plain(text) ? plain.push_back({characters_of(text), token}) : not_plain.push_back(all.back());
    for (const unsigned char byte : text) {
      std::vector<TokenId>& tokens = holding_[byte];
      if (tokens.empty() || tokens.back() != token) tokens.push_back(token);
    }
  }

  std::ranges::sort(plain, {}, [](const TokenTrie::Entry& entry) { return entry.symbols.size(); });
  plain_within_.push_back({0, TokenMask(size())});
  for (const auto& [characters, token] : plain) {
    if (std::ssize(characters) > plain_within_.back().characters)
      plain_within_.push_back({std::ssize(characters), plain_within_.back().tokens});
    plain_within_.back().tokens.add(token);
  }

  all_ = TokenTrie(std::move(all));
  not_plain_ = TokenTrie(std::move(not_plain));
  plain_ = TokenTrie(std::move(plain));
}

const TokenMask& TokenIndex::plain_within(std::int64_t characters) const {
  return std::prev(std::ranges::upper_bound(plain_within_, characters, {}, &UpTo::characters))->tokens;
}

}  // namespace moesaic
