#include "flags/tables/engine_flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <optional>

#include "cluster/control/secret.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/io/files.h"
#include "core/text.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

constexpr int kMaxRanks = 4096;
constexpr int kMaxWaitSeconds = 30 * 24 * 3600;  // in seconds

// These flags together say which ranks are this node's.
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
  options.first_replica = given.rank.value_or(given.start_rank.value_or(0));
  options.local_replicas = given.rank ? 1 : given.size_local.value_or(size);
  if (options.local_replicas > size) {
    fail("--data-parallel-size-local {} exceeds --data-parallel-size {}", options.local_replicas, size);
  }
  if (options.first_replica >= size) {
    fail("{} {}: with --data-parallel-size {} the last rank is {}",
         given.rank ? "--data-parallel-rank" : "--data-parallel-start-rank", options.first_replica, size,
         size - 1);
  }
  if (options.first_replica + options.local_replicas > size) {
    fail("--data-parallel-start-rank {} and --data-parallel-size-local {} go past --data-parallel-size {}",
         options.first_replica, options.local_replicas, size);
  }
  if (options.first_replica > 0 && options.local_replicas == 0) {
    fail("--data-parallel-size-local 0 is for the head, so --data-parallel-start-rank cannot be {}",
         options.first_replica);
  }
  if (given.api_servers > 0)
    report_no_effect("--api-server-count", "one process serves HTTP, on several threads");
}

// vLLM would take its place in a deployment from these variables, and its peers would wait for this node.
void refuse_size_from_environment(const ParallelOptions& options) {
  const int size = parse_whole<int>(environment::value({"VLLM_DP_SIZE"}).value_or("")).value_or(1);
  if (size > 1 && options.data_parallel_size == 1)
    fail("VLLM_DP_SIZE is not read; give --data-parallel-size and --data-parallel-rank");
}

void settle_joining(ParallelOptions& options) {
  if (options.rpc_port == 0) fail("--data-parallel-rpc-port 0: the other nodes must know the port");
  std::optional<std::string> secret;
  environment::read(
      control::kSecretVariable, [&](const std::string& text) { secret = text; }, environment::IfEmpty::Read);
  if (secret && !options.secret) options.secret = control::trim_secret(*secret, control::kSecretVariable);
  if (const std::optional<double> seconds = environment::seconds("VLLM_ENGINE_READY_TIMEOUT_S"))
    options.ready_timeout_seconds =
        static_cast<int>(std::clamp<double>(std::ceil(*seconds), 1, kMaxWaitSeconds));
}

}  // namespace

std::vector<Flag> sharding_flags(ParallelOptions& options) {
  return {
      {"-tp,--tensor-parallel-size", "N", "Shards of each replica; must divide the query heads (default: 1)",
       [&](const std::string& text) { options.tensor_parallel_size = parse_integer(text, 1, kMaxRanks); }},
      toggle("-ep,--enable-expert-parallel", "Give each rank whole experts, not a slice of every expert",
             options.expert_parallel),
      toggle("--literal-ranks", "Run that many shards, whatever the number of NUMA nodes or GPUs",
             options.literal_ranks),
  };
}

FlagGroup parallel_flags(ParallelOptions& options) {
  const auto given = std::make_shared<RankFlags>();
  const auto count = [](auto& target, int min) {
    return [&target, min](FlagText text) { target = parse_integer(text, min, kMaxRanks); };
  };
  return {
      "Data parallelism",
      {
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
           [&](FlagText text) { options.address = text; }},
          {"-dpp,--data-parallel-rpc-port", "N",
           fmt::format("Its port for other nodes (default: {})", options.rpc_port),
           [&](FlagText text) { options.rpc_port = parse_integer(text, 0, 65535); }},
          {control::kSecretFlag, "FILE",
           fmt::format(
               "Holds the secret that all nodes share (default: {}, or else a file that the head creates)",
               control::kSecretVariable),
           [&](FlagText text) { options.secret = control::trim_secret(read_file(text), text); }},
          toggle("--data-parallel-encryption", "Encrypt activations between nodes (default: on)",
                 options.encrypt),
          {"--data-parallel-silence-timeout", "SECONDS",
           fmt::format("After which a silent node counts as lost (default: {})",
                       options.silence_timeout_seconds),
           [&](FlagText text) { options.silence_timeout_seconds = parse_integer(text, 1, kMaxWaitSeconds); }},
          {"--headless", "", "Open no HTTP port", [&](FlagText) { options.headless = true; }},
          {"-asc,--api-server-count", "N", "0 means --headless; more has no effect",
           count(given->api_servers, 0)},
      },
      [given, &options] {
        refuse_size_from_environment(options);
        settle_ranks(*given, options);
        if (options.has_other_nodes()) settle_joining(options);
      }};
}

}  // namespace moesaic
