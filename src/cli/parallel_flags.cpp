#include "cli/parallel_flags.h"

#include <memory>
#include <optional>

#include "cli/flag_values.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

constexpr int kMostRanks = 4096;

// The flags that together say which ranks are this node's.
struct RankFlags {
  std::optional<int> size_local;
  std::optional<int> start_rank;
  std::optional<int> rank;
  bool hybrid_balancer = false;
  bool external_balancer = false;
  std::optional<int> api_servers;
};

void check_balancing(const RankFlags& given) {
  if (given.rank) {
    if (given.size_local.value_or(1) != 1) {
      fail("--data-parallel-rank runs one rank, so --data-parallel-size-local cannot be {}",
           *given.size_local);
    }
    if (given.start_rank) fail("--data-parallel-rank and --data-parallel-start-rank exclude each other");
    if (given.hybrid_balancer) fail("--data-parallel-rank and --data-parallel-hybrid-lb exclude each other");
  } else if (given.external_balancer) {
    fail("--data-parallel-external-lb needs --data-parallel-rank");
  } else if (given.hybrid_balancer && !given.size_local) {
    fail("--data-parallel-hybrid-lb needs --data-parallel-size-local");
  }
}

void check_headless(const RankFlags& given) {
  if (given.api_servers > 0)
    fail("--headless starts no API server, so --api-server-count cannot be {}", *given.api_servers);
  if (given.hybrid_balancer) fail("--headless and --data-parallel-hybrid-lb exclude each other");
  if (given.size_local == 0) fail("--headless with --data-parallel-size-local 0 would run nothing");
}

void settle_ranks(const RankFlags& given, ParallelOptions& options) {
  check_balancing(given);
  options.headless |= given.api_servers == 0;
  if (options.headless) check_headless(given);

  const int size = options.data_parallel_size;
  options.first_rank = given.rank.value_or(given.start_rank.value_or(0));
  options.local_ranks = given.rank ? 1 : given.size_local.value_or(size);
  if (options.local_ranks > size) {
    fail("--data-parallel-size-local {} exceeds --data-parallel-size {}", options.local_ranks, size);
  }
  if (options.first_rank >= size) {
    fail("{} {}: with --data-parallel-size {} the last rank is {}",
         given.rank ? "--data-parallel-rank" : "--data-parallel-start-rank", options.first_rank, size,
         size - 1);
  }
  if (options.first_rank + options.local_ranks > size) {
    fail("--data-parallel-start-rank {} and --data-parallel-size-local {} go past --data-parallel-size {}",
         options.first_rank, options.local_ranks, size);
  }
  if (given.api_servers > 0)
    report_no_effect("--api-server-count", "one process serves HTTP, on several threads");
}

}  // namespace

void ParallelOptions::check_query_heads(int heads) const {
  if (heads % tensor_parallel_size != 0) {
    fail("--tensor-parallel-size {} does not divide the checkpoint's {} query heads", tensor_parallel_size,
         heads);
  }
}

void ParallelOptions::report() const {
  if (headless) {
    log::warning(
        "--headless: this node gets no work and loads no weights, since the head runs every request as one "
        "rank");
    return;
  }
  std::string flags;
  if (tensor_parallel_size > 1) flags += fmt::format(" --tensor-parallel-size {}", tensor_parallel_size);
  if (data_parallel_size > 1) flags += fmt::format(" --data-parallel-size {}", data_parallel_size);
  if (expert_parallel) flags += " --enable-expert-parallel";
  if (flags.empty() && local_ranks == data_parallel_size) return;
  log::warning("Despite{}, the work runs as one rank, which gives the same bits{}",
               flags.empty() ? " --data-parallel-size-local 0" : flags,
               local_ranks < data_parallel_size
                   ? fmt::format("; this node holds the whole model, and meets no other at {:?}, port {}",
                                 address, rpc_port)
                   : "");
}

FlagGroup parallel_flags(ParallelOptions& options) {
  using Text = const std::string&;
  const auto given = std::make_shared<RankFlags>();
  const auto count = [](auto& target, int least) {
    return [&target, least](Text text) { target = parse_integer(text, least, kMostRanks); };
  };
  return {"Parallelism",
          {
              {"-tp,--tensor-parallel-size", "N",
               "Shards of each replica; must divide the query heads (default: 1)",
               count(options.tensor_parallel_size, 1)},
              toggle("-ep,--enable-expert-parallel", "Deal out whole experts, not slices of each",
                     options.expert_parallel),
              {"-dp,--data-parallel-size", "N", "Replicas of attention, on all nodes (default: 1)",
               count(options.data_parallel_size, 1)},
              {"-dpl,--data-parallel-size-local", "N", "Of those, this node's (default: all)",
               count(given->size_local, 0)},
              {"-dpr,--data-parallel-start-rank", "N", "The first of this node's (default: 0)",
               count(given->start_rank, 0)},
              {"-dpn,--data-parallel-rank", "N", "This node's only one, behind an external balancer",
               count(given->rank, 0)},
              toggle("-dpe,--data-parallel-external-lb", "Implied by --data-parallel-rank",
                     given->external_balancer),
              toggle("-dph,--data-parallel-hybrid-lb", "Every node serves HTTP for its own ranks",
                     given->hybrid_balancer),
              {"-dpa,--data-parallel-address", "ADDRESS",
               fmt::format("The node of rank 0 (default: {})", options.address),
               [&](Text text) { options.address = text; }},
              {"-dpp,--data-parallel-rpc-port", "N",
               fmt::format("Its port for other nodes (default: {})", options.rpc_port),
               [&](Text text) { options.rpc_port = parse_integer(text, 0, 65535); }},
              {"--headless", "", "Open no HTTP port", [&](Text) { options.headless = true; }},
              {"-asc,--api-server-count", "N", "0 means --headless; more has no effect",
               count(given->api_servers, 0)},
          },
          [given, &options] { settle_ranks(*given, options); }};
}

}  // namespace moesaic
