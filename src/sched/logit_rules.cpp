#include "sched/logit_rules.h"

#include <algorithm>
#include <functional>

#include "sched/token_masks.h"

namespace moesaic {
namespace {

bool penalizes(const Penalties& penalties) {
  return penalties.repetition != 1 || penalties.presence != 0 || penalties.frequency != 0;
}

}  // namespace

bool LogitRules::needed_by(const Request& request) {
  return penalizes(request.penalties) || !request.logit_bias.empty() || !request.allowed_tokens.empty() ||
         !request.bad_words.empty() || request.min_tokens > 0;
}

LogitRules::LogitRules(const Request& request, int vocabulary_size)
    : request_(request), vocabulary_size_(vocabulary_size), penalized_(penalizes(request.penalties)) {
  for (const auto& [token, bias] : request.logit_bias) {
    const TokenState& state = state_of(token);
    edits_[state.edit].bias = bias;
  }
  if (request.penalties.repetition != 1) {
    for (const TokenId token : request.prompt) {
      state_of(token).in_prompt = true;
      recount(token, 0);
    }
  }
  if (!request.allowed_tokens.empty()) allowed_.resize(mask_words(vocabulary_size));
  for (const TokenId token : request.allowed_tokens) allowed_[token / 32] |= mask_bit(token);
}

bool LogitRules::describe_next(Batch& batch, Batch::Output& output) {
  output.first_edit = batch.edits.size();
  output.request.edit_count = static_cast<std::int32_t>(edits_.size());
  batch.edits.insert(batch.edits.end(), edits_.begin(), edits_.end());

  find_bans();
  if (bans_.empty() && allowed_.empty()) return true;
  output.first_mask_word = batch.masks.size();
  batch.masks.resize(batch.masks.size() + mask_words(vocabulary_size_));
  const std::span<std::uint32_t> mask = std::span(batch.masks).subspan(output.first_mask_word);
  fill_mask(mask);
  output.request.masked = 1;
  return std::ranges::any_of(mask, std::identity{});
}

void LogitRules::push(TokenId token) {
  reply_.push_back(token);
  if (penalized_) recount(token, 1);
}

void LogitRules::pop(int count) {
  for (; count > 0; --count, reply_.pop_back()) {
    if (penalized_) recount(reply_.back(), -1);
  }
}

LogitRules::TokenState& LogitRules::state_of(TokenId token) {
  const auto [entry, is_new] = states_.try_emplace(token, TokenState{.edit = edits_.size()});
  if (is_new) edits_.push_back({.token = token});
  return entry->second;
}

// A token that is taken back keeps its edit, which then changes nothing.
void LogitRules::recount(TokenId token, int change) {
  const Penalties& penalties = request_.penalties;
  TokenState& state = state_of(token);
  state.in_reply += change;
  LogitEdit& edit = edits_[state.edit];
  edit.repetition = state.in_prompt || state.in_reply > 0 ? penalties.repetition : 1;
  edit.penalty =
      state.in_reply > 0 ? penalties.frequency * static_cast<float>(state.in_reply) + penalties.presence : 0;
}

void LogitRules::find_bans() {
  bans_.clear();
  for (const std::vector<TokenId>& word : request_.bad_words) {
    if (word.size() <= reply_.size() + 1 && std::equal(word.rbegin() + 1, word.rend(), reply_.rbegin())) {
      bans_.push_back(word.back());
    }
  }
  if (std::ssize(reply_) >= request_.min_tokens) return;
  for (const TokenId token : request_.stop_tokens) {
    if (token >= 0 && token < vocabulary_size_) bans_.push_back(token);
  }
}

void LogitRules::fill_mask(std::span<std::uint32_t> mask) {
  std::ranges::fill(mask, ~std::uint32_t{0});
  clear_beyond(mask, vocabulary_size_);
  std::ranges::copy(allowed_, mask.begin());
  for (const TokenId token : bans_) mask[token / 32] &= ~mask_bit(token);
}

}  // namespace moesaic
