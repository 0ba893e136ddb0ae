#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "sched/batch.h"
#include "sched/request.h"

namespace moesaic {

// LogitRules does the job of vLLM's logits processors for one reply. It turns the request's sampling fields
// into inputs of the Sample op: whatever bans tokens becomes a mask, and the bias and the penalties become
// edits. A token costs one table entry, and the reply is never read again. The request's constraint is left
// to a MaskJob.
class LogitRules {
 public:
  static bool needed_by(const Request& request);

  // The request must be valid, and outlive this object.
  LogitRules(const Request& request, int vocabulary_size);

  // Gives the output its edits and its mask, in the batch. Returns false if they leave no token.
  bool describe_next(Batch& batch, Batch::Output& output);
  // These add a token to the reply, and take the last ones off.
  void push(TokenId token);
  void pop(int count);

 private:
  struct TokenState {
    std::size_t edit = 0;  // index into `edits_`
    bool in_prompt = false;
    int in_reply = 0;
  };

  TokenState& state_of(TokenId token);
  void recount(TokenId token, int change);
  void find_bans();
  void fill_mask(std::span<std::uint32_t> mask);

  const Request& request_;
  int vocabulary_size_;
  bool penalized_;
  std::vector<TokenId> reply_;
  std::vector<LogitEdit> edits_;
  std::unordered_map<TokenId, TokenState> states_;
  std::vector<std::uint32_t> allowed_;  // a mask of `allowed_tokens`, if there are any
  std::vector<TokenId> bans_;           // for the next token
};

}  // namespace moesaic
