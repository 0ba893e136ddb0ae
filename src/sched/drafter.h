#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/kv_block.h"
#include "program/sampling.h"

namespace moesaic {

// What a drafter needs to know of one sequence, as a step has left it.
struct DraftJob {
  std::span<const TokenId> tokens;       // the prompt and the reply, with the tokens just sampled
  std::span<const KvBlockId> kv_blocks;  // the block table, with room for the drafts
  // The step computed and kept positions `first` up to `end`, in the batch's rows from `first_row` on.
  int first = 0;
  int end = 0;
  int first_row = 0;

  // The drafter makes at most this many drafts. Unless this is 0, `end` is the position of the last token.
  int wanted = 0;
  SamplingParams sampling;
  std::uint64_t seed = 0;
  std::vector<TokenId>* drafts = nullptr;  // where the drafts go; empty at first
};

// Guesses at the tokens that follow each sequence. The next step verifies them, and keeps a guess only if it
// is the token that would have been sampled anyway.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Runs after every step, once its tokens have gone out. Each sequence that kept any of its rows has a job.
  virtual void draft(std::span<const DraftJob> jobs) = 0;
};

}  // namespace moesaic
