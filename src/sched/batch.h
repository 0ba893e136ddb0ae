#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/sampling.h"
#include "sched/page_pool.h"

namespace moesaic {

// The work of one step. A sequence's tokens are adjacent and in order.
struct Batch {
  struct Token {
    TokenId id;
    std::int32_t position;
    std::int32_t sequence;  // index into `page_tables`
    std::int32_t slot;      // page * kPageTokens + place in the page
  };
  struct Output {
    std::int32_t row;  // index into `tokens`
    SampleRequest request;
  };

  std::vector<Token> tokens;
  std::vector<std::span<const PageId>> page_tables;
  std::vector<Output> outputs;
};

}  // namespace moesaic
