// These tests count what a step of a W8A8 Qwen3-MoE asks of an emulated GPU.

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <map>

#include "engine/replica_client.h"
#include "engine/step/drafters.h"
#include "engine/step/engine_core.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

constexpr std::size_t kLayers = 3;

EngineOptions gpu_options(int sequences, int step_tokens) {
  EngineOptions options = options_with_speculation();
  options.device = "cuda";
  options.max_model_len = 128;
  options.max_num_seqs = sequences;
  options.max_num_batched_tokens = step_tokens;
  options.threads = 1;
  return options;
}

StartupPlan plan_for(const EngineOptions& options, const ParallelLayout& layout = {}) {
  const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
  return {folder, Config::of_model(folder, {}), options, {layout, 0}};
}

struct Totals {
  std::int64_t waits = emulator::counters.waits;
  std::int64_t graph_launches = emulator::counters.graph_launches;
  std::int64_t direct_launches = emulator::counters.direct_launches;
};

// Returns how many launches lie between the first two of a kernel that every layer has once.
std::size_t launches_of_a_layer(const std::vector<emulator::Kernel>& trace) {
  std::map<emulator::Kernel, std::vector<std::size_t>> places;
  for (std::size_t index = 0; index < trace.size(); ++index) places[trace[index]].push_back(index);
  std::size_t launches = 0;
  for (const auto& [kernel, own] : places) {
    if (own.size() == kLayers) launches = std::max(launches, own[1] - own[0]);
  }
  return launches;
}

TEST(StepCost, ALayerTakesAtMostTenLaunchesInPrefillAndDecode) {
  for (const char* cache : {"auto", "fp8"}) {
    EngineOptions options = gpu_options(2, 256);
    options.kv_cache_dtype = cache;
    ModelRunner runner(plan_for(options));
    Scheduler scheduler(runner.sizes().limits);
    for (int id = 0; id < 2; ++id)
      scheduler.add(id, {.prompt = std::vector<TokenId>(70, 5 + id), .max_tokens = 2});
    while (!scheduler.idle()) {
      std::vector<emulator::Kernel> trace;
      emulator::trace = &trace;
      const Batch& batch = scheduler.next_batch();
      scheduler.commit(runner.run(batch));
      emulator::trace = nullptr;
      EXPECT_GT(launches_of_a_layer(trace), 0U);
      EXPECT_LE(launches_of_a_layer(trace), 10U) << batch.next_row() << " rows, " << cache;
      scheduler.finish_step();
    }
  }
}

TEST(StepCost, AStepOf256SequencesWaitsOnce) {
  constexpr int kSequences = 256;
  constexpr int kSteps = 4;
  const EngineOptions options = gpu_options(kSequences, kSequences);
  ModelRunner runner(plan_for(options));
  const std::unique_ptr<Drafter> drafter = make_drafter(runner, options);
  ReplicaClient client;
  std::vector<Totals> totals;  // as each step's tokens are sent
  totals.reserve(kSteps + 1);
  EngineCore core(0, runner.sizes().limits, runner, drafter.get(), client.sink(), [](const std::string&) {});
  client.replica = &core;

  // A listener submits the requests, so that they all arrive before the next step.
  std::vector<Submission> open;
  submit(client, {.prompt = {5}, .max_tokens = 1}, [&] {
    for (TokenId token = 0; token < kSequences; ++token) {
      open.push_back(submit(client, {.prompt = {token}, .max_tokens = kSteps}, [&, token] {
        if (token == 0) totals.emplace_back();
      }));
    }
  }).wait();
  for (Submission& submission : open) submission.wait();

  // The last step is left out, since the idle engine then reads the experts' load.
  ASSERT_EQ(totals.size(), kSteps);
  for (int step = 1; step < kSteps - 1; ++step) {
    EXPECT_EQ(totals[step].waits - totals[step - 1].waits, 1) << step;
    EXPECT_EQ(totals[step].graph_launches - totals[step - 1].graph_launches, 2) << step;
  }
}

// On each rank, a step is then the backbone's graph and the lm_head's, each after one copy of its inputs.
TEST(StepCost, TheCollectivesOfASmallStepAreInItsGraphs) {
  const Request request{.prompt = {5, 6, 7}, .max_tokens = 2, .logprobs = 0};
  std::vector<float> expected;
  for (const ParallelLayout& layout :
       {ParallelLayout(), ParallelLayout({{0, 2}}, false), ParallelLayout({{0, 3}}, true)}) {
    ModelRunner runner(plan_for(gpu_options(1, 4), layout));
    Scheduler scheduler(runner.sizes().limits);
    scheduler.add(0, request);
    std::vector<float> logprobs;
    while (!scheduler.idle()) {
      const Totals before;
      const std::span<SampledToken> sampled = runner.run(scheduler.next_batch());
      const Totals after;
      EXPECT_EQ(after.graph_launches - before.graph_launches, 2 * layout.ranks());
      EXPECT_EQ(after.direct_launches - before.direct_launches, 2 * layout.ranks());
      EXPECT_LE(after.waits - before.waits, layout.ranks());
      logprobs.push_back(sampled.front().logprob);
      scheduler.commit(sampled);
      scheduler.finish_step();
    }
    if (layout.ranks() == 1) expected = logprobs;
    EXPECT_EQ(logprobs, expected) << layout.ranks() << " ranks";
  }
}

// Under expert parallelism, the host reads the routing of a step that is too large to pad.
TEST(StepCost, TheLastStepIsFinishedBeforeALaunchThatWaitsInEachLayer) {
  for (const int tokens : {4, 257}) {
    EngineOptions options = gpu_options(1, tokens);
    options.max_model_len = 272;
    ModelRunner runner(plan_for(options, ParallelLayout({{0, 2}}, true)));
    Scheduler scheduler(runner.sizes().limits);
    scheduler.add(0, {.prompt = std::vector<TokenId>(tokens, 5), .max_tokens = 1});
    const Totals before;
    bool finished = false;
    runner.launch_ahead(scheduler.next_batch(), [&] { finished = Totals().waits == before.waits; });
    EXPECT_EQ(finished, Totals().waits > before.waits) << tokens;
    EXPECT_EQ(finished, tokens > 256) << tokens;
  }
}

}  // namespace
}  // namespace moesaic
