#pragma once

#include <cstdint>
#include <vector>

#include "core/arithmetic.h"
#include "program/page.h"

namespace moesaic {

using PageId = std::int32_t;

constexpr int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

// The free pages of the KV cache. Freed pages are reused before new ones, so the memory that the cache has
// touched is the most that it ever held at once.
class PagePool {
 public:
  explicit PagePool(int pages) : total_(pages) {}

  int total() const { return total_; }
  int used() const { return never_used_ - static_cast<int>(freed_.size()); }

  // Grows or shrinks a sequence's pages to hold this many tokens. Changes nothing, and returns false, if
  // too few are free.
  bool resize(std::vector<PageId>& pages, int tokens);

 private:
  int total_;
  PageId never_used_ = 0;  // this page and all later ones
  std::vector<PageId> freed_;
};

}  // namespace moesaic
