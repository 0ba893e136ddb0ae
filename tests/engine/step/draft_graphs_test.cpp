#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "core/error.h"
#include "models/registry.h"
#include "program/passes/passes.h"
#include "program/sampling.h"
#include "support/paths.h"

namespace moesaic {
namespace {

constexpr int kKvBlocks = 8;
constexpr int kMaxTokens = kKvBlocks * kKvBlockSize;

using Integers = std::vector<int>;

Model open_tiny(const std::string& name, bool draft_layer) {
  const std::filesystem::path folder = test::tiny_checkpoint(name);
  return open_model(folder, Config::of_model(folder, {}), {.draft_layer = draft_layer});
}

SortedJson expected_of(const std::string& name) {
  return read_sorted_json(test::tiny_checkpoint(name) / "expected.json");
}

Integers range(int count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// This class takes one text through a model's graphs. Its KV blocks are in order, so a token's slot is its
// position.
class Driver {
 public:
  explicit Driver(const std::string& name) : model_(open_tiny(name, true)) {
    Program program = model_.program;
    skip_unread_rows(program, model_.io.backbone);
    skip_unread_rows(program, draft().layer);
    program[model_.io.attention.block_table].width = kKvBlocks;
    counts_[RowDomain::Tokens] = counts_[RowDomain::Outputs] = counts_[RowDomain::LmHeadRows] = kMaxTokens;
    counts_[RowDomain::Sequences] = 1;
    counts_[RowDomain::KvBlocks] = kKvBlocks;
    executable_ = backend_.compile(std::move(program), counts_, {}).load();
    std::ranges::copy(range(kKvBlocks), executable_->view(model_.io.attention.block_table).row<int>(0));
  }

  const DraftIo& draft() const { return model_.io.draft.value(); }

  void run_backbone(const Integers& text, int first, int count) {
    place(text, first, 0, count, {});
    executable_->launch(model_.io.backbone, counts_);
  }

  // Runs rows at positions from `first` on. Returns, for each of `kept`, the logprob of the token two places
  // on.
  std::vector<float> run_draft(const Integers& text, int first, GraphId take, const Integers& state_rows,
                               const Integers& kept) {
    const ModelIo& io = model_.io;
    place(text, first, 1, static_cast<int>(state_rows.size()), kept);
    fill(draft().state_rows, state_rows);
    fill(io.lm_head_rows, range(static_cast<int>(kept.size())));
    for (std::size_t row = 0; row < kept.size(); ++row) {
      *executable_->view(io.sampling.requests).row<SampleRequest>(row) = {
          .given_token = text.at(first + kept[row] + 2), .top_logprobs = 0};
    }
    for (const GraphId graph : {take, draft().layer, draft().lm_head}) executable_->launch(graph, counts_);
    std::vector<float> logprobs;
    for (std::size_t row = 0; row < kept.size(); ++row)
      logprobs.push_back(executable_->view(draft().sampled).row<SampledToken>(row)->logprob);
    return logprobs;
  }

 private:
  void fill(Value buffer, const Integers& numbers) {
    for (std::size_t row = 0; row < numbers.size(); ++row)
      *executable_->view(buffer).row<int>(row) = numbers[row];
  }

  void place(const Integers& text, int first, int tokens_ahead, int count, const Integers& kept) {
    const ModelIo& io = model_.io;
    Integers positions(count);
    std::iota(positions.begin(), positions.end(), first);
    fill(io.attention.positions, positions);
    fill(io.attention.slots, positions);
    const auto tokens = text.begin() + first + tokens_ahead;
    fill(io.tokens, Integers(tokens, tokens + count));
    fill(io.output_rows, kept);
    counts_[RowDomain::Tokens] = count;
    counts_[RowDomain::Outputs] = counts_[RowDomain::LmHeadRows] = static_cast<int>(kept.size());
  }

  Model model_;
  RowCounts counts_;
  cpu::CpuBackend backend_{cpu::find_instruction_set("auto"), 1};
  std::unique_ptr<Executable> executable_;
};

class DraftLogprobs : public testing::TestWithParam<const char*> {};

TEST_P(DraftLogprobs, MatchPyTorch) {
  const SortedJson expected = expected_of(GetParam());
  Driver driver(GetParam());
  double error = 0;
  int count = 0;
  for (const SortedJson& entry : expected["texts"]) {
    const Integers text = entry["ids"];
    const std::vector<float> wanted = entry["draft_logprobs"];
    constexpr int kChunk = 41;
    for (int first = 0; first < std::ssize(wanted); first += kChunk) {
      const int rows = std::min(kChunk, static_cast<int>(wanted.size()) - first);
      driver.run_backbone(text, first, rows);
      const std::vector<float> logprobs =
          driver.run_draft(text, first, driver.draft().take_backbone_states, range(rows), range(rows));
      for (int row = 0; row < rows; ++row, ++count) error += std::abs(logprobs[row] - wanted[first + row]);
    }
  }
  EXPECT_LE(error / count, expected["tolerance"].get<double>());
}

INSTANTIATE_TEST_SUITE_P(Pangu, DraftLogprobs, testing::Values("pangu-bf16", "pangu-w8a8"));

TEST(DraftLayer, ASecondDraftStartsFromTheKeptRowThatItNames) {
  const Integers text = expected_of("pangu-bf16")["texts"][0]["ids"];
  constexpr int kRows = 12;
  Driver driver("pangu-bf16");
  const DraftIo& draft = driver.draft();
  driver.run_backbone(text, 0, kRows);
  const auto second_draft = [&](const Integers& kept, GraphId take, int state_row) {
    driver.run_draft(text, 0, draft.take_backbone_states, range(kRows), kept);
    return driver.run_draft(text, kRows, take, {state_row}, {0}).front();
  };

  const float right = second_draft({kRows - 1}, draft.take_draft_states, 0);
  EXPECT_EQ(second_draft({2, 5, kRows - 1}, draft.take_draft_states, 2), right);
  EXPECT_NE(second_draft({2, 5, kRows - 1}, draft.take_draft_states, 1), right);
  EXPECT_NE(second_draft({kRows - 1}, draft.take_backbone_states, kRows - 1), right);
}

TEST(DraftLayer, SharesTheEmbeddingAndTheLmHeadThatItRepeats) {
  const Model model = open_tiny("pangu-w8a8", true);
  EXPECT_EQ(std::ranges::count(model.program.weights(), model.vocabulary_size,
                               [](const Weight& weight) { return weight->info().rows; }),
            2);
}

TEST(DraftLayer, CostsNothingUnlessAskedFor) {
  const Model model = open_tiny("pangu-bf16", false);
  EXPECT_FALSE(model.io.draft);
  for (const Weight& weight : model.program.weights())
    EXPECT_THAT(weight->info().name, testing::Not(testing::HasSubstr("layers.3.")));
  EXPECT_EQ(model.program.cache_row_bytes(RowDomain::KvBlocks) / 3,
            open_tiny("pangu-bf16", true).program.cache_row_bytes(RowDomain::KvBlocks) / 4);
}

TEST(DraftLayer, IsRefusedWhereThereIsNone) {
  EXPECT_THAT([] { open_tiny("qwen3-moe-bf16", true); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("--speculative-config")));
}

}  // namespace
}  // namespace moesaic
