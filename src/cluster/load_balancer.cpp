#include "cluster/load_balancer.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "core/digest.h"
#include "program/kv_block.h"

namespace moesaic {
namespace {

// This bounds the load balancer's memory at about 16 MB for each replica.
constexpr int kMaxRememberedKvBlocks = 1 << 18;

}  // namespace

LoadBalancer::RecentPrefixes::RecentPrefixes(int kv_blocks)
    : capacity_(std::min(kv_blocks, kMaxRememberedKvBlocks)) {}

int LoadBalancer::RecentPrefixes::kv_blocks_known(std::span<const PrefixHash> prefixes) const {
  const auto known = [&](PrefixHash prefix) { return positions_.contains(prefix); };
  return static_cast<int>(std::ranges::find_if_not(prefixes, known) - prefixes.begin());
}

// As in the cache itself, the end of a prefix is forgotten before its start.
void LoadBalancer::RecentPrefixes::add(std::span<const PrefixHash> prefixes) {
  for (auto prefix = prefixes.rbegin(); prefix != prefixes.rend(); ++prefix) {
    if (const auto known = positions_.find(*prefix); known != positions_.end()) {
      by_age_.splice(by_age_.end(), by_age_, known->second);
      continue;
    }
    std::list<PrefixHash> added{*prefix};  // A failed allocation must leave both containers in agreement.
    positions_.emplace(*prefix, added.begin());
    by_age_.splice(by_age_.end(), added);
  }
  for (; by_age_.size() > capacity_; by_age_.pop_front()) positions_.erase(by_age_.front());
}

void LoadBalancer::RecentPrefixes::clear() {
  positions_.clear();
  by_age_.clear();
}

LoadBalancer::LoadBalancer(std::span<const Capacity> replicas)
    : follows_prefixes_(replicas.size() > 1 && std::ranges::any_of(replicas, &Capacity::cached_kv_blocks)) {
  accounts_.reserve(replicas.size());
  for (const Capacity& replica : replicas)
    accounts_.push_back({replica.max_running, RecentPrefixes(replica.cached_kv_blocks)});
}

LoadBalancer::Prompt LoadBalancer::hash_prompt(const Request& request) const {
  Prompt prompt{.length = static_cast<int>(request.prompt.size())};
  if (!follows_prefixes_) return prompt;
  prompt.prefixes.resize(request.prompt.size() / kKvBlockSize);
  Digest digest;
  digest.add(request.cache_salt);
  for (std::size_t kv_block = 0; kv_block < prompt.prefixes.size(); ++kv_block) {
    digest.add(std::as_bytes(std::span(request.prompt).subspan(kv_block * kKvBlockSize, kKvBlockSize)));
    prompt.prefixes[kv_block] = digest.value();
  }
  // Tokens that give logits are always computed: the last, or all of a prompt that is scored.
  prompt.reusable_prefixes = request.prompt_logprobs ? 0 : (prompt.length - 1) / kKvBlockSize;
  return prompt;
}

LoadBalancer::Assignment LoadBalancer::assign(const Prompt& prompt) {
  const std::span reusable = std::span(prompt.prefixes).first(prompt.reusable_prefixes);
  Assignment choice;
  std::optional<std::tuple<bool, std::int64_t, std::uint64_t>> min_cost;
  for (int replica = 0; replica < std::ssize(accounts_); ++replica) {
    const Account& account = accounts_[replica];
    const int uncached = prompt.length - account.prefixes.kv_blocks_known(reusable) * kKvBlockSize;
    const std::int64_t work =
        account.prefill_tokens + uncached + std::int64_t{account.open} * kSequenceTokens;
    const std::tuple cost(account.open >= account.max_running, work, account.last_turn);
    if (min_cost && *min_cost <= cost) continue;
    min_cost = cost;
    choice = {replica, uncached};
  }

  Account& account = accounts_[choice.replica];
  account.prefixes.add(prompt.prefixes);
  ++account.open;
  account.prefill_tokens += choice.prefill_tokens;
  account.last_turn = ++turns_;
  return choice;
}

void LoadBalancer::prefilled(Assignment& assignment) {
  accounts_[assignment.replica].prefill_tokens -= std::exchange(assignment.prefill_tokens, 0);
}

void LoadBalancer::finished(Assignment assignment) {
  prefilled(assignment);
  --accounts_[assignment.replica].open;
}

void LoadBalancer::forget_prefixes() {
  for (Account& account : accounts_) account.prefixes.clear();
}

}  // namespace moesaic
