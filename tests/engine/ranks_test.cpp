#include <gmock/gmock.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "comm/traffic.h"
#include "core/threads/barrier.h"
#include "engine/node.h"
#include "engine/replica_client.h"
#include "engine/startup/affinity.h"
#include "layers/tensor_parallel.h"
#include "models/registry.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

// This network links nodes that are all in this process, and checks their byte counts.
class Wires {
 public:
  class End final : public comm::Network {
   public:
    End(Wires& wires, int node) : wires_(wires), node_(node) {}

    void all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                    std::span<const std::size_t> received_bytes) override {
      // The data is copied, since after a cut this node may free its buffers while another still reads.
      sent_.assign(sent, sent + std::reduce(sent_bytes.begin(), sent_bytes.end()));
      sent_bytes_.assign(sent_bytes.begin(), sent_bytes.end());
      wires_.barrier();
      for (std::size_t node = 0; node < received_bytes.size(); ++node) {
        const End& other = wires_.ends[node];
        EXPECT_EQ(other.sent_bytes_[node_], received_bytes[node]);
        const std::size_t start = std::reduce(other.sent_bytes_.begin(), other.sent_bytes_.begin() + node_);
        received = std::copy_n(other.sent_.data() + start,
                               std::min(received_bytes[node], other.sent_bytes_[node_]), received);
        wires_.bytes += received_bytes[node];
      }
      wires_.barrier();
    }

   private:
    Wires& wires_;
    int node_;
    std::vector<std::byte> sent_;
    std::vector<std::size_t> sent_bytes_;
  };

  explicit Wires(int nodes) : barrier_(nodes, false) {
    for (int node = 0; node < nodes; ++node) ends.emplace_back(*this, node);
  }

  void cut() { barrier_.lift(); }

  std::deque<End> ends;
  std::atomic<std::size_t> bytes{0};

 private:
  void barrier() {
    barrier_.arrive_and_wait();
    if (barrier_.lifted()) fail("the wires are cut");
  }

  Barrier barrier_;
};

class Deployment {
 public:
  Deployment(const std::string& checkpoint, const EngineOptions& options, const ParallelLayout& layout)
      : wires(layout.nodes()), layout_(layout), clients_(layout.replicas()), nodes_(layout.nodes()) {
    const std::filesystem::path folder = test::tiny_checkpoint(checkpoint);
    const OutputSink output = [this](StepOutput& step) { clients_[step.replica].sink()(step); };
    for (int node = 0; node < layout.nodes(); ++node) {
      const auto wake_others = [this, node](std::uint64_t round) {
        for (int other = 0; other < std::ssize(nodes_); ++other) {
          if (other != node) nodes_[other]->wake(round);
        }
      };
      nodes_[node] = std::make_unique<Node>(
          folder, Config::of_model(folder, {}), options,
          NodeLinks{layout, node, output, layout.nodes() > 1 ? &wires.ends[node] : nullptr, wake_others});
      for (const auto& [number, core] : nodes_[node]->replicas()) clients_[number].replica = core;
    }
  }

  // A node that is going must not be woken, nor wait for another.
  ~Deployment() {
    for (const std::unique_ptr<Node>& node : nodes_) node->request_stop();
    wires.cut();
  }

  ReplicaClient& replica(int number) { return clients_[number]; }

  // Some replicas get several requests at once, and others none.
  std::vector<Reply> answer(const std::vector<Request>& requests, std::mt19937& random) {
    std::vector<Submission> open;
    for (const Request& request : requests)
      open.push_back(submit(replica(static_cast<int>(random() % layout_.replicas())), request));
    std::vector<Reply> replies;
    for (Submission& submission : open) replies.push_back(submission.wait());
    return replies;
  }

  Wires wires;

 private:
  ParallelLayout layout_;
  std::deque<ReplicaClient> clients_;
  std::vector<std::unique_ptr<Node>> nodes_;
};

std::vector<Request> random_requests(std::mt19937& random, int count, int longest) {
  std::vector<Request> requests(count);
  for (Request& request : requests) {
    request = {.prompt = std::vector<TokenId>(1 + random() % longest),
               .sampling = {.temperature = static_cast<float>(random() % 2)},
               .seed = random(),
               .max_tokens = 2 + static_cast<int>(random() % 5),
               .logprobs = 0};
    for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % 500);
  }
  return requests;
}

// The replicas have different sizes, which need not divide anything.
ParallelLayout random_layout(std::mt19937& random, int replicas, bool expert_parallel) {
  std::vector<ParallelLayout::ReplicaSpec> all;
  for (int node = 0; std::ssize(all) < replicas; node += static_cast<int>(random() % 3 != 0))
    all.push_back({node, 1 + static_cast<int>(random() % 5)});
  return {all, expert_parallel};
}

EngineOptions small_steps() {
  return {.max_model_len = 256, .max_num_seqs = 3, .max_num_batched_tokens = 24, .threads = 1};
}

struct ModelCase {
  const char* checkpoint;
  int drafts;
};

class AnyLayout : public testing::TestWithParam<ModelCase> {};

TEST_P(AnyLayout, GivesTheBitsOfOneRank) {
  const auto [checkpoint, drafts] = GetParam();
  std::mt19937 random(drafts + std::strlen(checkpoint));
  EngineOptions options = small_steps();
  if (drafts > 0) options.speculation = {.tokens = drafts};
  const std::vector<Request> requests = random_requests(random, 5, 40);
  const std::vector<Reply> expected = Deployment(checkpoint, options, {}).answer(requests, random);
  ASSERT_EQ(expected.front().finish, FinishReason::Length);

  for (const bool expert_parallel : {false, true}) {
    // The first layout has more ranks than heads, and than experts.
    for (const ParallelLayout& layout :
         {ParallelLayout({{0, 19}}, expert_parallel), random_layout(random, 2, expert_parallel),
          random_layout(random, 4, expert_parallel)}) {
      options.fuse_experts = random() % 3 != 0;
      options.threads = 1 + 2 * static_cast<int>(random() % 2) * layout.ranks_of_node(0).count % 7;
      EXPECT_EQ(Deployment(checkpoint, options, layout).answer(requests, random), expected)
          << layout.ranks() << " ranks on " << layout.nodes() << " nodes, experts "
          << (expert_parallel ? "EP" : "TP");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, AnyLayout,
                         testing::Values(ModelCase{"qwen3-moe-bf16", 0},
                                         ModelCase{"qwen3-moe-w8a8-dynamic", 0},
                                         ModelCase{"qwen3-moe-w4a8", 0}, ModelCase{"qwen3-moe-mxfp8", 0},
                                         ModelCase{"pangu-w8a8", 0}, ModelCase{"pangu-w8a8", 2}));

TEST(Ranks, TheNetworkCarriesWhatWasForecast) {
  constexpr int kTokens = 200;
  for (const char* checkpoint : {"qwen3-moe-w8a8-dynamic", "qwen3-moe-mxfp8"}) {
    for (const bool expert_parallel : {false, true}) {
      std::mt19937 random(1);
      const ParallelLayout layout({{0, 2}, {1, 2}}, expert_parallel);
      EngineOptions options = small_steps();
      options.max_num_batched_tokens = kTokens + 1;
      Request request{.prompt = std::vector<TokenId>(kTokens), .max_tokens = 1, .prompt_logprobs = 0};
      for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % 500);
      Deployment deployment(checkpoint, options, layout);
      // Each node is the home in turn, so it does not matter if one node's experts are chosen more often.
      for (const int home : {0, 1}) submit(deployment.replica(home), request).wait();

      const std::filesystem::path folder = test::tiny_checkpoint(checkpoint);
      const Model model = open_shards(folder, Config::of_model(folder, {}), {}, {{layout, 0}}).front();
      const double forecast =
          comm::expected_traffic(model.program, model.io.backbone, {layout, 0}).between_nodes;
      EXPECT_NEAR(static_cast<double>(deployment.wires.bytes) / (2 * kTokens), forecast, 0.05 * forecast)
          << checkpoint;
    }
  }
}

TEST(Ranks, ABrokenLinkFailsTheRequestsOfEveryReplica) {
  Deployment deployment("qwen3-moe-w8a8-dynamic", small_steps(),
                        ParallelLayout({{0, 2}, {0, 1}, {1, 2}}, true));
  std::vector<Submission> open;
  open.push_back(
      submit(deployment.replica(1), {.prompt = {5}, .max_tokens = 250}, [&] { deployment.wires.cut(); }));
  open.push_back(
      submit(deployment.replica(2), {.prompt = {6}, .max_tokens = 250}, [&] { deployment.wires.cut(); }));
  for (Submission& submission : open) EXPECT_EQ(submission.wait().error, "the wires are cut");
}

TEST(Ranks, EveryHeadIsAssignedOnceAndKeepsItsKeys) {
  for (const auto& [query_heads, kv_heads] : {std::pair{32, 4}, {64, 4}, {9, 3}, {128, 1}, {5, 5}}) {
    for (int ranks = 1; ranks < 70; ++ranks) {
      int assigned = 0;
      for (int place = 0; place < ranks; ++place) {
        const HeadRanges own = split_heads(query_heads, kv_heads, ranks, place);
        ASSERT_GT(own.queries.count, 0);
        for (int head = 0; head < own.queries.count; ++head) {
          ASSERT_EQ((own.queries.first + head) / (query_heads / kv_heads),
                    own.kv.first + head / (own.queries.count / own.kv.count));
        }
        if (own.spare) continue;
        ASSERT_EQ(own.queries.first, std::exchange(assigned, own.queries.end()));
      }
      ASSERT_EQ(assigned, query_heads);
    }
  }
}

Machine with_numa_nodes(const std::vector<int>& cores) {
  Machine machine{.cores = 0};
  for (const int count : cores) {
    NumaNode& node = machine.numa_nodes.emplace_back(NumaNode{count, std::vector<int>(count)});
    std::iota(node.hardware_threads.begin(), node.hardware_threads.end(), machine.cores);
    for (const int thread : node.hardware_threads)
      machine.allowed_cores.push_back({.hardware_threads = {thread}});
    machine.cores += count;
  }
  return machine;
}

TEST(RankAffinity, AReplicaHasOneRankForEachOfItsNumaNodes) {
  const Machine four = with_numa_nodes({8, 8, 8, 8});
  EXPECT_EQ(ranks_per_replica({}, four), 4);
  EXPECT_EQ(ranks_per_replica({.parallel = {.tensor_parallel_size = 16}}, four), 4);
  EXPECT_EQ(ranks_per_replica({.parallel = {.tensor_parallel_size = 16, .literal_ranks = true}}, four), 16);
  EXPECT_EQ(ranks_per_replica({.parallel = {.local_replicas = 2}}, four), 2);
  EXPECT_EQ(ranks_per_replica({.parallel = {.local_replicas = 8}}, four), 1);
  EXPECT_EQ(ranks_per_replica({.threads = 3}, four), 3);
  EXPECT_EQ(ranks_per_replica({.parallel = {.tensor_parallel_size = 16}}, with_numa_nodes({64})), 1);
}

TEST(RankAffinity, ARankHasAGpuToItselfWhileThereAreEnough) {
  EXPECT_EQ(ranks_on_gpus({}, 8), 1);
  EXPECT_EQ(ranks_on_gpus({.tensor_parallel_size = 4}, 8), 4);
  EXPECT_EQ(ranks_on_gpus({.tensor_parallel_size = 16}, 8), 8);
  EXPECT_EQ(ranks_on_gpus({.tensor_parallel_size = 16, .local_replicas = 3}, 8), 2);
  EXPECT_EQ(ranks_on_gpus({.tensor_parallel_size = 16, .local_replicas = 4}, 2), 1);
  EXPECT_EQ(ranks_on_gpus({.tensor_parallel_size = 16}, 0), 1);

  const auto assigned = [](int ranks, int gpus) {
    std::vector<RankAffinity> affinities(ranks);
    assign_gpus(affinities, gpus);
    std::string numbers;
    for (const RankAffinity& affinity : affinities) numbers += std::to_string(affinity.gpu);
    return numbers;
  };
  EXPECT_EQ(assigned(3, 8), "012");
  EXPECT_EQ(assigned(5, 2), "00011");
  EXPECT_EQ(assigned(2, 0), "00");
}

TEST(RankAffinity, AffinityFollowsTheCores) {
  using testing::ElementsAre;
  const auto affinity = [](int threads, auto... hardware_threads) {
    return testing::FieldsAre(threads, ElementsAre(hardware_threads...), 0, testing::IsEmpty());
  };
  EXPECT_THAT(assign_cores(1, 4, with_numa_nodes({2, 2})), ElementsAre(affinity(4)));
  EXPECT_THAT(assign_cores(2, 5, with_numa_nodes({5})), ElementsAre(affinity(3), affinity(2)));
  EXPECT_THAT(assign_cores(2, 4, with_numa_nodes({3, 1})), ElementsAre(affinity(3, 0, 1, 2), affinity(1, 3)));
  EXPECT_THAT(assign_cores(2, 4, with_numa_nodes({1, 1, 1, 1})),
              ElementsAre(affinity(2, 0, 1), affinity(2, 2, 3)));
  EXPECT_THAT(assign_cores(4, 2, with_numa_nodes({1, 1})),
              ElementsAre(affinity(1, 0), affinity(1, 0), affinity(1, 1), affinity(1, 1)));

  // With --cpu-moe, a rank's experts follow the NUMA nodes that it may use.
  const Machine machine = with_numa_nodes({3, 1, 2});
  EXPECT_THAT(split_by_numa_node({.threads = 6}, machine),
              ElementsAre(affinity(3, 0, 1, 2), affinity(1, 3), affinity(2, 4, 5)));
  EXPECT_THAT(split_by_numa_node({3, {3, 4, 5}}, machine), ElementsAre(affinity(1, 3), affinity(2, 4, 5)));
  EXPECT_THAT(split_by_numa_node({2, {4, 5}}, machine), ElementsAre(affinity(2, 4, 5)));
  EXPECT_THAT(split_by_numa_node({.threads = 1}, machine), ElementsAre(affinity(1)));
}

TEST(RankAffinity, RanksNeverPinThreadsToTheSameCore) {
  // The result has a word for each thread, with its cores, and a bar after each rank.
  const auto places = [](int ranks, int threads, const std::vector<int>& nodes) {
    const Machine machine = with_numa_nodes(nodes);
    std::vector<RankAffinity> affinities = assign_cores(ranks, threads, machine);
    assign_places(affinities, machine.allowed_cores);
    std::string text;
    for (const RankAffinity& affinity : affinities) {
      for (const ThreadPlace& place : affinity.places) {
        for (const int core : place.hardware_threads) text += std::to_string(core);
        text += ' ';
      }
      text += '|';
    }
    return text;
  };
  EXPECT_EQ(places(1, 4, {2, 2}), "0 1 2 3 |");
  EXPECT_EQ(places(2, 5, {5}), "0 1 2 |3 4 |");
  EXPECT_EQ(places(2, 4, {4, 4}), "01 23 |45 67 |");
  EXPECT_EQ(places(4, 6, {4, 2}), "0 1 |2 3 |4 |5 |");
  EXPECT_EQ(places(3, 2, {2}), "|||");
}

TEST(RankAffinity, PinningStaysWithinTheCallersMaskAndIsOffUnderAQuota) {
  Machine machine = this_machine();
  machine.cores = static_cast<int>(machine.allowed_cores.size());
  EXPECT_EQ(cores_for_pinning(machine).size(), machine.allowed_cores.size());

  const std::vector<int> own{machine.allowed_cores.back().hardware_threads.back()};
  const ThreadBinding narrowed(own);
  EXPECT_THAT(cores_for_pinning(machine), testing::ElementsAre(testing::Field(&Core::hardware_threads, own)));
  --machine.cores;
  EXPECT_THAT(cores_for_pinning(machine), testing::IsEmpty());
}

}  // namespace
}  // namespace moesaic
