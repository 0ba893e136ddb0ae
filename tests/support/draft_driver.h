#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "layers/model.h"
#include "program/passes/passes.h"
#include "program/sampling.h"

namespace moesaic::test {

using Integers = std::vector<int>;

inline Integers range(int count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// This class takes one text through a model's graphs. Its KV blocks are in order, so a token's slot is its
// position, and any recurrent state is in slot 0.
class DraftDriver {
 public:
  explicit DraftDriver(Model model) : model_(std::move(model)) {
    Program program = model_.program;
    skip_unread_rows(program, model_.io.backbone);
    skip_unread_rows(program, draft().layer);
    for (const AttentionMetadata& metadata : attentions()) program[metadata.block_table].width = kKvBlocks;
    counts_[RowDomain::Tokens] = counts_[RowDomain::Outputs] = counts_[RowDomain::LmHeadRows] = kMaxTokens;
    counts_[RowDomain::Sequences] = counts_[RowDomain::StateSlots] = 1;
    counts_[RowDomain::KvBlocks] = counts_[RowDomain::WindowBlocks] = kKvBlocks;
    executable_ = backend_.compile(std::move(program), counts_, {}).load();
    for (const AttentionMetadata& metadata : attentions())
      std::ranges::copy(range(kKvBlocks), executable_->view(metadata.block_table).row<int>(0));
  }

  const DraftIo& draft() const { return model_.io.draft.value(); }

  void run_backbone(const Integers& text, int first, int count) {
    place(text, first, 0, count, {});
    *executable_->view(model_.io.state_updates).row<StateUpdate>(0) = {
        .source = first == 0 ? kNoStateSlot : 0, .rows = count, .store_count = 1, .stores = {{{count, 0}}}};
    for (const auto& [embeddings, table] : model_.io.ngram_inputs) {
      for (int row = 0; row < count; ++row) {
        const std::vector<TokenId> latest(text.rend() - first - row - 1, text.rend());
        table->look_up(latest, executable_->view(embeddings).row<float>(row));
      }
    }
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
  static constexpr int kKvBlocks = 24;
  static constexpr int kMaxTokens = kKvBlocks * kKvBlockSize;

  std::array<AttentionMetadata, 2> attentions() const {
    return {model_.io.attention, model_.io.window_attention};
  }

  void fill(Value buffer, const Integers& numbers) {
    for (std::size_t row = 0; row < numbers.size(); ++row)
      *executable_->view(buffer).row<int>(row) = numbers[row];
  }

  void place(const Integers& text, int first, int tokens_ahead, int count, const Integers& kept) {
    const ModelIo& io = model_.io;
    Integers positions(count);
    std::iota(positions.begin(), positions.end(), first);
    fill(io.attention.positions, positions);
    for (const AttentionMetadata& metadata : attentions()) fill(metadata.slots, positions);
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

}  // namespace moesaic::test
