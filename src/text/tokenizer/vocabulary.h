#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "text/tokenizer/string_list.h"

namespace moesaic {

// A Vocabulary finds the id of a piece, in a fraction of the memory of a std::unordered_map.
class Vocabulary {
 public:
  // pieces[i] has the id ids[i].
  Vocabulary(StringList pieces, std::vector<TokenId> ids);

  std::optional<TokenId> find(std::string_view piece) const;
  // Returns views into this object. An unused id has an empty view.
  std::vector<std::string_view> pieces_by_id() const;

 private:
  static constexpr std::uint32_t kFree = ~std::uint32_t{0};

  // Returns the slot that holds `piece`, or else the free one that would.
  std::size_t slot_of(std::string_view piece) const;

  StringList pieces_;
  std::vector<TokenId> ids_;
  std::vector<std::uint32_t> slots_;  // indices into pieces_: a power of two of them, probed linearly
};

}  // namespace moesaic
