#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "sched/request.h"

namespace moesaic {

// The LoadBalancer chooses the replica for each request. It keeps its own account of what it has given to
// each, so a burst of requests is spread before any replica could report on it.
//
// A replica that could run the request at once goes before any that is full. Among equals, the replica that
// would have the least work wins: the prompt tokens that it has yet to compute, this request's uncached ones
// included, and kSequenceTokens for each open request. A tie goes to the one that has waited longest for a
// request.
class LoadBalancer {
 public:
  // A cached prefix of this many tokens outweighs one more open request.
  static constexpr int kSequenceTokens = 128;

  // A PrefixHash names a run of whole KV blocks from the start of a prompt. A collision only misplaces a
  // request.
  using PrefixHash = std::size_t;

  struct Capacity {
    int max_running = 0;       // sequences that the replica runs at once
    int cached_kv_blocks = 0;  // the capacity of its prefix cache; 0 if it has none
  };
  struct Prompt {
    int length = 0;
    std::vector<PrefixHash> prefixes;  // shortest first; empty if no prefix could change the choice
    int reusable_prefixes = 0;         // how many of `prefixes` a cache could save computing
  };
  struct Assignment {
    int replica = 0;         // an index into the capacities
    int prefill_tokens = 0;  // tokens that still count against the replica
  };

  explicit LoadBalancer(std::span<const Capacity> replicas);

  // This reads nothing that changes, so it needs no lock.
  Prompt hash_prompt(const Request& request) const;
  Assignment assign(const Prompt& prompt);
  // Notes that the request's prompt has been computed. The call may be repeated.
  void prefilled(Assignment& assignment);
  void finished(Assignment assignment);
  void forget_prefixes();
  int open_requests(int replica) const { return accounts_[replica].open; }

 private:
  // This class estimates one replica's prefix cache from the prompts that the replica got last.
  class RecentPrefixes {
   public:
    explicit RecentPrefixes(int kv_blocks);

    // These take a prompt's prefixes, shortest first.
    int kv_blocks_known(std::span<const PrefixHash> prefixes) const;
    void add(std::span<const PrefixHash> prefixes);
    void clear();

   private:
    std::size_t capacity_;
    std::list<PrefixHash> by_age_;  // oldest first
    std::unordered_map<PrefixHash, std::list<PrefixHash>::iterator> positions_;
  };

  struct Account {
    int max_running;
    RecentPrefixes prefixes;
    int open = 0;
    std::int64_t prefill_tokens = 0;
    std::uint64_t last_turn = 0;
  };

  const bool follows_prefixes_;
  std::vector<Account> accounts_;
  std::uint64_t turns_ = 0;
};

}  // namespace moesaic
