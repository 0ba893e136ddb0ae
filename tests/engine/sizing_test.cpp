#include "engine/sizing.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "core/error.h"

namespace moesaic {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kMiB = std::size_t{1} << 20;
// A whole sequence takes 100 MiB of cache.
constexpr ModelNeeds kNeeds{.max_positions = 100 * kPageTokens,
                            .resident_bytes = 500 * kMiB,
                            .page_bytes = kMiB,
                            .working_bytes = 70 * kMiB};

// Leaves `spare` MiB after the model and the tenth that is held back.
std::size_t memory_with(std::size_t spare) {
  return kNeeds.resident_bytes + kNeeds.working_bytes + spare / 9 * 10 * kMiB;
}

Sizes sizes_for(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory,
                Faults faults = {}) {
  return choose_sizes(options, choose_step_limits(options, faults), needs, memory, faults);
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
  EXPECT_EQ(sizes.limits.pages, 450);
  EXPECT_EQ(sizes.limits.max_sequences, 256);
  EXPECT_EQ(sizes.limits.max_step_tokens, 2048);
}

TEST_F(Sizing, TheCacheTakesMoreIfOneSequenceNeedsIt) {
  const Sizes sizes = sizes_for({}, kNeeds, memory_with(180));
  EXPECT_EQ(sizes.max_model_len, kNeeds.max_positions);
  EXPECT_EQ(sizes.limits.pages, 100);
}

TEST_F(Sizing, TheCacheIsNoLargerThanItsSequencesCanFill) {
  const EngineOptions options{.max_model_len = kPageTokens + 1, .max_num_seqs = 3};
  EXPECT_EQ(sizes_for(options, kNeeds, memory_with(900)).limits.pages, 6);
}

TEST_F(Sizing, OnlyALengthThatWasLeftOpenIsShortened) {
  const Sizes sizes = sizes_for({}, kNeeds, memory_with(90));
  EXPECT_EQ(sizes.max_model_len, 90 * kPageTokens);
  EXPECT_EQ(sizes.limits.pages, 90);
  EXPECT_THAT([] { sizes_for({.max_model_len = 90 * kPageTokens + 1}, kNeeds, memory_with(90)); },
              names("--max-model-len"));
}

TEST_F(Sizing, TheCachesSizeCanBeGiven) {
  const auto pages = [](std::int64_t bytes) {
    return sizes_for({.kv_cache_memory_bytes = bytes}, kNeeds, memory_with(900)).limits.pages;
  };
  EXPECT_EQ(pages(701 * kMiB - 1), 700);
  EXPECT_THAT([&] { pages(kMiB - 1); }, names("--kv-cache-memory-bytes gives"));
  EXPECT_THAT([&] { pages(1000 * kMiB + 1); }, names("--kv-cache-memory-bytes"));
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
      .max_model_len = 200 * kPageTokens, .max_num_seqs = 8, .max_num_batched_tokens = 7};
  EXPECT_EQ(sizes_for(options, kNeeds, kMiB, Faults(faults)).limits.pages, 200);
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
