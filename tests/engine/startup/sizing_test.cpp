#include "engine/startup/sizing.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "core/error.h"
#include "engine/startup/cache_sizing.h"

namespace moesaic {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kMiB = std::size_t{1} << 20;
// A whole sequence takes 100 MiB of cache.
constexpr ModelNeeds kNeeds{.max_positions = 100 * kKvBlockSize,
                            .resident_bytes = 500 * kMiB,
                            .cache_rows = {.kv_block = kMiB},
                            .working_bytes = 70 * kMiB};

// Leaves `spare` MiB beside the model, under the default ceiling of nine tenths.
std::size_t memory_with(std::size_t spare) {
  return (kNeeds.resident_bytes + kNeeds.working_bytes + spare * kMiB) * 10 / 9 + 2;
}

Sizes sizes_for(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory,
                Diagnostics diagnostics = {}) {
  return choose_sizes(options, choose_step_limits(options, diagnostics), needs, memory, diagnostics);
}

auto names(const char* words) { return ThrowsMessage<Error>(HasSubstr(words)); }

// NOLINTBEGIN(concurrency-mt-unsafe): the tests run on one thread
class Sizing : public testing::Test {
 protected:
  Sizing() { clear(); }
  ~Sizing() override { clear(); }

  static void set(const char* name, const char* value) { setenv(name, value, 1); }
  static void clear() {
    unsetenv("VLLM_ASCEND_ENABLE_NZ");
    unsetenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN");
  }
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(Sizing, TheCacheTakesHalfOfTheSpareMemory) {
  const Sizes sizes = sizes_for({}, kNeeds, memory_with(900));
  EXPECT_EQ(sizes.max_model_len, kNeeds.max_positions);
  EXPECT_EQ(sizes.limits.kv_blocks, 450);
  EXPECT_EQ(sizes.limits.max_sequences, 256);
  EXPECT_EQ(sizes.limits.max_step_tokens, 2048);
}

TEST_F(Sizing, TheCacheTakesMoreIfOneSequenceNeedsIt) {
  const Sizes sizes = sizes_for({}, kNeeds, memory_with(180));
  EXPECT_EQ(sizes.max_model_len, kNeeds.max_positions);
  EXPECT_EQ(sizes.limits.kv_blocks, 100);
}

TEST_F(Sizing, TheCacheLeavesTheRequestsTheirMemoryUnlessItsSizeIsGiven) {
  ModelNeeds needs = kNeeds;
  needs.request_bytes = 256 * kMiB;
  const auto kv_blocks = [&](std::size_t left, std::optional<std::int64_t> bytes = {}) {
    const std::size_t memory = needs.resident_bytes + needs.working_bytes + left * kMiB;
    return sizes_for({.kv_cache_memory_bytes = bytes}, needs, memory).limits.kv_blocks;
  };
  EXPECT_EQ(kv_blocks(300), 300 - 256);
  EXPECT_EQ(kv_blocks(556), 150);
  EXPECT_EQ(kv_blocks(256), 25);  // a model that nearly fills the memory still starts
  EXPECT_EQ(kv_blocks(256, 200 * kMiB), 200);
}

TEST_F(Sizing, SaysHowMuchACacheOfAGivenSizeTakesFromTheRequests) {
  ModelNeeds needs = kNeeds;
  needs.request_bytes = 256 * kMiB;
  const std::size_t memory = needs.resident_bytes + needs.working_bytes + 400 * kMiB;
  EXPECT_EQ(sizes_for({}, needs, memory).overdrawn_bytes, 0U);
  EXPECT_EQ(sizes_for({.kv_cache_memory_bytes = 144 * kMiB}, needs, memory).overdrawn_bytes, 0U);
  EXPECT_EQ(sizes_for({.kv_cache_memory_bytes = 200 * kMiB}, needs, memory).overdrawn_bytes, 56 * kMiB);
}

TEST_F(Sizing, TheCacheIsNoLargerThanItsSequencesCanFillUnlessItsSizeIsGiven) {
  EngineOptions options{.max_model_len = kKvBlockSize + 1, .max_num_seqs = 3};
  EXPECT_EQ(sizes_for(options, kNeeds, memory_with(900)).limits.kv_blocks, 6);
  options.kv_cache_memory_bytes = 50 * kMiB;
  EXPECT_EQ(sizes_for(options, kNeeds, memory_with(900)).limits.kv_blocks, 50);
}

TEST_F(Sizing, OnlyALengthThatWasLeftOpenIsShortened) {
  const Sizes sizes = sizes_for({}, kNeeds, memory_with(90));
  EXPECT_EQ(sizes.max_model_len, 90 * kKvBlockSize);
  EXPECT_EQ(sizes.limits.kv_blocks, 90);
  EXPECT_THAT([] { sizes_for({.max_model_len = 90 * kKvBlockSize + 1}, kNeeds, memory_with(90)); },
              names("--max-model-len"));
}

TEST_F(Sizing, TheCachesSizeCanBeGiven) {
  const auto kv_blocks = [](std::int64_t bytes) {
    return sizes_for({.kv_cache_memory_bytes = bytes}, kNeeds, memory_with(900)).limits.kv_blocks;
  };
  EXPECT_EQ(kv_blocks(701 * kMiB - 1), 700);
  EXPECT_THAT([&] { kv_blocks(kMiB - 1); }, names("--kv-cache-memory-bytes gives"));
  EXPECT_THAT([&] { kv_blocks(1064 * kMiB); }, names("--kv-cache-memory-bytes"));
}

// A state weighs as much as ten KV blocks.
constexpr ModelNeeds hybrid_needs() {
  ModelNeeds needs = kNeeds;
  needs.cache_rows.state_slot = 10 * kMiB;
  return needs;
}

TEST_F(Sizing, RecurrentStatesTakeHalfOfTheCachesAndBoundTheRunningSequences) {
  const SchedulerLimits limits = sizes_for({}, hybrid_needs(), memory_with(1600)).limits;
  EXPECT_EQ(limits.state_slots, 40);
  EXPECT_EQ(limits.kv_blocks, 400);
  EXPECT_EQ(limits.max_sequences, 19);
  EXPECT_EQ(sizes_for({.max_num_seqs = 64}, hybrid_needs(), memory_with(1600)).limits.max_sequences, 64);
  EXPECT_EQ(sizes_for({.max_num_seqs = 64}, hybrid_needs(), memory_with(800)).limits.max_sequences, 45);
  const SchedulerLimits uncached =
      sizes_for({.max_num_seqs = 8, .enable_prefix_caching = false}, hybrid_needs(), memory_with(1600))
          .limits;
  EXPECT_EQ(uncached.state_slots, 8);
  EXPECT_EQ(uncached.max_sequences, 8);
}

TEST_F(Sizing, AShorterContextLeavesNoFewerStates) {
  for (const std::size_t spare : {140, 400, 900, 3000}) {
    EXPECT_GE(sizes_for({.max_model_len = 64}, hybrid_needs(), memory_with(spare)).limits.state_slots,
              sizes_for({}, hybrid_needs(), memory_with(spare)).limits.state_slots)
        << spare;
  }
}

TEST_F(Sizing, RecurrentStatesMakeWayOnlyForALengthThatWasAskedFor) {
  const Sizes open = sizes_for({}, hybrid_needs(), memory_with(140));
  EXPECT_EQ(open.limits.state_slots, 7);
  EXPECT_EQ(open.max_model_len, 70 * kKvBlockSize);
  EXPECT_EQ(
      sizes_for({.max_model_len = kNeeds.max_positions}, hybrid_needs(), memory_with(140)).limits.state_slots,
      4);
}

TEST_F(Sizing, RecurrentStatesHaveABudgetOfTheirOwn) {
  const auto limits = [](std::optional<std::int64_t> kv, std::optional<std::int64_t> states) {
    return sizes_for({.kv_cache_memory_bytes = kv, .state_cache_memory_bytes = states}, hybrid_needs(),
                     memory_with(900))
        .limits;
  };
  EXPECT_EQ(limits(100 * kMiB, {}).kv_blocks, 100);
  EXPECT_EQ(limits(100 * kMiB, {}).state_slots, 16);
  EXPECT_EQ(limits({}, 700 * kMiB).state_slots, 70);
  EXPECT_EQ(limits({}, 10 * kMiB).max_sequences, 1);
  EXPECT_THAT([&] { limits({}, 10 * kMiB - 1); }, names("--state-cache-memory-bytes"));
  EXPECT_THAT([&] { limits(700 * kMiB, 700 * kMiB); }, names("--state-cache-memory-bytes"));
  EXPECT_THAT([&] { limits(1060 * kMiB, {}); }, names("recurrent state takes 10.0 MiB"));
}

TEST_F(Sizing, AWindowedLayerNeedsOnlyItsWindowAndAStepOfALongContext) {
  ModelNeeds needs = kNeeds;
  needs.max_positions = 1000 * kKvBlockSize;
  needs.cache_rows.window_block = kMiB;
  needs.window = 128;
  const EngineOptions options{.max_num_batched_tokens = 512};
  EngineOptions whole = options;
  whole.max_model_len = needs.max_positions;
  EXPECT_EQ(sizes_for(whole, needs, memory_with(1041)).limits.window_blocks, 41);
  // Unless the length was asked for, other sequences get room beside a prompt that is being computed.
  EXPECT_GE(sizes_for(options, needs, memory_with(1041)).limits.window_blocks, 4 * 41);
  whole.max_num_seqs = 1;
  EXPECT_GE(sizes_for(whole, needs, memory_with(8000)).limits.window_blocks, 4 * 41);

  for (const std::size_t kv_block : {kMiB, std::size_t{0}}) {  // Every layer may have a window.
    needs.cache_rows.kv_block = kv_block;
    const SchedulerLimits roomy = sizes_for(options, needs, memory_with(8000)).limits;
    EXPECT_LE(needs.cache_rows.kv_cache_bytes(roomy), 4000 * kMiB);
    EXPECT_GT(needs.cache_rows.kv_cache_bytes(roomy), 3990 * kMiB);
    EXPECT_GT(roomy.kv_blocks, 6 * roomy.window_blocks);
  }
}

TEST_F(Sizing, LargeWindowBlocksLeaveNearlyHalfOfTheCacheToLongContexts) {
  ModelNeeds needs = kNeeds;
  needs.max_positions = 1 << 20;
  needs.cache_rows = {.kv_block = 128 << 10, .window_block = 3 * kMiB};
  needs.window = 128;
  const SchedulerLimits limits =
      sizes_for({.kv_cache_memory_bytes = 40'000 * kMiB}, needs, memory_with(50'000)).limits;
  EXPECT_GT(limits.kv_blocks * needs.cache_rows.kv_block, 19'000 * kMiB);
  EXPECT_GE(limits.window_blocks, 9 * limits.max_sequences);
}

TEST_F(Sizing, OnACpuTheUtilizationIsACeilingOnTheModelAndItsCacheTogether) {
  const auto kv_blocks = [](double utilization, std::optional<std::int64_t> bytes = {}) {
    return sizes_for({.kv_cache_memory_bytes = bytes, .gpu_memory_utilization = utilization}, kNeeds,
                     2560 * kMiB)
        .limits.kv_blocks;
  };
  EXPECT_EQ(kv_blocks(0.25), 640 - 570);
  EXPECT_EQ(kv_blocks(0.5), (1280 - 570) / 2);
  EXPECT_EQ(kv_blocks(1), (2560 - 570) * 9 / 20);
  EXPECT_THAT([&] { kv_blocks(0.125); }, names("--gpu-memory-utilization 0.125 allows 320.0 MiB"));
  EXPECT_EQ(kv_blocks(0.125, 700 * kMiB), 700);
  EXPECT_THAT([&] { kv_blocks(1.5); }, names("--gpu-memory-utilization 1.5"));
}

TEST_F(Sizing, OnAGpuTheCacheTakesTheRestOfItsUtilization) {
  const auto kv_blocks = [](const EngineOptions& options, std::size_t free, std::size_t weights = 500,
                            std::size_t host = 1) {
    ModelNeeds needs = kNeeds;
    needs.device = {2000 * kMiB, free * kMiB, weights * kMiB, 100 * kMiB};
    return sizes_for(options, needs, host * kMiB).limits.kv_blocks;
  };
  EXPECT_EQ(kv_blocks({.gpu_memory_utilization = 0.75}, 2000), 900);
  EXPECT_EQ(kv_blocks({.gpu_memory_utilization = 0.75}, 1000), 400);
  EXPECT_THAT([&] { kv_blocks({.gpu_memory_utilization = 0.25}, 2000); }, names("too little GPU memory"));
  EXPECT_EQ(kv_blocks({.kv_cache_memory_bytes = 1400 * kMiB, .gpu_memory_utilization = 0.25}, 2000), 1400);
  EXPECT_THAT([&] { kv_blocks({.kv_cache_memory_bytes = 1401 * kMiB}, 2000); },
              names("--kv-cache-memory-bytes"));
  EXPECT_EQ(kv_blocks({.gpu_memory_utilization = 0.75, .cpu_moe = true}, 2000, 100, 471), 1300);
  EXPECT_THAT([&] { kv_blocks({.cpu_moe = true}, 2000, 100, 470); },
              names("--cpu-moe: the experts take 400.0 MiB and running them 70.0 MiB more"));
}

TEST_F(Sizing, ExpertsGetTheGpuMemoryThatTheCacheCanSpare) {
  const auto for_experts = [](EngineOptions options, int context_mebibytes) {
    options.gpu_memory_utilization = 0.5;
    ModelNeeds needs = kNeeds;
    needs.max_positions = context_mebibytes * kKvBlockSize;
    needs.device = {2000 * kMiB, 2000 * kMiB, 100 * kMiB, 100 * kMiB};
    return memory_for_gpu_experts(options, choose_step_limits(options), needs) / kMiB;
  };
  EXPECT_EQ(for_experts({}, 100), 600U);
  EXPECT_EQ(for_experts({}, 300), 500U);
  EXPECT_EQ(for_experts({}, 700), 400U);
  EXPECT_EQ(for_experts({.max_model_len = 700 * kKvBlockSize}, 700), 100U);
  EXPECT_EQ(for_experts({.max_model_len = 900 * kKvBlockSize}, 900), 0U);
  EXPECT_EQ(for_experts({.kv_cache_memory_bytes = 50 * kMiB}, 100), 750U);
}

TEST_F(Sizing, WithoutChunksAStepMustHoldTheContext) {
  const auto limits = [](int step) {
    return sizes_for({.max_num_batched_tokens = step, .enable_chunked_prefill = false}, kNeeds,
                     memory_with(900))
        .limits;
  };
  EXPECT_FALSE(limits(kNeeds.max_positions).chunked_prefill);
  EXPECT_THAT([&] { limits(kNeeds.max_positions - 1); }, names("--no-enable-chunked-prefill"));
}

TEST_F(Sizing, ThePoliciesReachTheScheduler) {
  const SchedulerLimits limits = choose_step_limits(
      {.long_prefill_token_threshold = 9, .priority_scheduling = true, .speculation = {{.tokens = 3}}});
  EXPECT_TRUE(limits.by_priority && limits.prefix_caching);
  EXPECT_EQ(limits.max_chunk_tokens, 9);
  EXPECT_EQ(limits.max_drafts, 3);
  EXPECT_THAT([] { choose_step_limits({.speculation = {{.tokens = kMaxDraftTokens + 1}}}); },
              names("num_speculative_tokens"));
  EXPECT_THAT([] { choose_step_limits({.speculation = {{SpeculationOptions::Method::Ngram, 1, 6, 5}}}); },
              names("prompt_lookup_min"));
}

TEST_F(Sizing, WeightsMustFit) {
  EXPECT_THAT([] { sizes_for({}, kNeeds, kNeeds.resident_bytes + kMiB); },
              names("the weights take 500.0 MiB"));
}

TEST_F(Sizing, ALengthBeyondTheCheckpointsNeedsPermission) {
  const auto length = [] {
    return sizes_for({.max_model_len = kNeeds.max_positions + 1}, kNeeds, memory_with(900)).max_model_len;
  };
  EXPECT_THAT(length, names("VLLM_ALLOW_LONG_MAX_MODEL_LEN"));
  set("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1");
  EXPECT_EQ(length(), kNeeds.max_positions + 1);
}

TEST_F(Sizing, EverySequenceGetsATokenInAStep) {
  EXPECT_EQ(sizes_for({.max_num_batched_tokens = 7}, kNeeds, memory_with(900)).limits.max_sequences, 7);
  EXPECT_THAT([] { sizes_for({.max_num_seqs = 8, .max_num_batched_tokens = 7}, kNeeds, memory_with(900)); },
              names("is below --max-num-seqs 8"));
}

TEST_F(Sizing, ListedFaultsLeaveRoomForOneSequence) {
  std::vector<std::string> faults;
  const EngineOptions options{
      .max_model_len = 200 * kKvBlockSize, .max_num_seqs = 8, .max_num_batched_tokens = 7};
  EXPECT_EQ(sizes_for(options, kNeeds, kMiB, Diagnostics(faults)).limits.kv_blocks, 200);
  EXPECT_THAT(faults, ElementsAre(HasSubstr("--max-num-seqs"), HasSubstr("positions"), HasSubstr("weights")));
}

TEST_F(Sizing, WeightsAreTiledUnlessTheVariableIsZero) {
  EXPECT_EQ(weight_layout({}), WeightLayout::Tiled);
  for (const char* value : {"", "1", "2"}) {
    set("VLLM_ASCEND_ENABLE_NZ", value);
    EXPECT_EQ(weight_layout({}), WeightLayout::Tiled) << value;
  }
  set("VLLM_ASCEND_ENABLE_NZ", "0");
  EXPECT_EQ(weight_layout({}), WeightLayout::Plain);
}

TEST_F(Sizing, TheOptionOverridesTheVariable) {
  set("VLLM_ASCEND_ENABLE_NZ", "true");
  EXPECT_THAT([] { weight_layout({}); }, names("VLLM_ASCEND_ENABLE_NZ is true"));
  EXPECT_EQ(weight_layout({.weight_nz_mode = 0}), WeightLayout::Plain);
  EXPECT_EQ(weight_layout({.weight_nz_mode = 2}), WeightLayout::Tiled);
  EXPECT_THAT([] { weight_layout({.weight_nz_mode = 3}); }, names("weight_nz_mode is 3"));
}

}  // namespace
}  // namespace moesaic
