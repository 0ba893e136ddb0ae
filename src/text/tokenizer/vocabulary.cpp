#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace moesaic {

Vocabulary::Vocabulary(StringList pieces, std::vector<TokenId> ids)
    : pieces_(std::move(pieces)), ids_(std::move(ids)), slots_(std::bit_ceil(2 * ids_.size()), kFree) {
  for (std::uint32_t entry = 0; entry < ids_.size(); ++entry) slots_[slot_of(pieces_[entry])] = entry;
}

std::size_t Vocabulary::slot_of(std::string_view piece) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(piece) & mask;
  while (slots_[slot] != kFree && pieces_[slots_[slot]] != piece) slot = (slot + 1) & mask;
  return slot;
}

std::optional<TokenId> Vocabulary::find(std::string_view piece) const {
  const std::uint32_t entry = slots_[slot_of(piece)];
  if (entry == kFree) return std::nullopt;
  return ids_[entry];
}

std::vector<std::string_view> Vocabulary::pieces_by_id() const {
  std::vector<std::string_view> result(ids_.empty() ? 0 : std::ranges::max(ids_) + 1);
  for (std::size_t entry = 0; entry < ids_.size(); ++entry) result[ids_[entry]] = pieces_[entry];
  return result;
}

}  // namespace moesaic
