#include "engine/runner.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "core/log.h"
#include "core/memory.h"

namespace moesaic {
namespace {

// Gives each item a row of one i32.
template <typename Items, typename Field>
void fill_column(BufferView rows, const Items& items, Field field) {
  for (std::size_t row = 0; row < items.size(); ++row)
    *rows.row<std::int32_t>(row) = std::invoke(field, items[row]);
}

}  // namespace

Runner::Runner(Blueprint blueprint)
    : model_(std::move(blueprint.model).value()),
      sizes_(blueprint.sizes),
      head_rows_(blueprint.plan.capacity[RowDomain::HeadRows]),
      backend_(std::move(blueprint.backend)) {
  const auto start = std::chrono::steady_clock::now();
  executable_ = backend_->bind(std::move(blueprint.plan), blueprint.layout);
  results_.reserve(sizes_.limits.max_step_tokens);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("Loaded {} of weights in {:.1f} s: {} kernels on {} threads, {}, {}",
            format_bytes(blueprint.weight_bytes), elapsed.count(), backend_->name(), blueprint.threads,
            describe(blueprint.layout), blueprint.fused ? "fused" : "not fused");
  log::info("KV cache: up to {} tokens of {} in {}; context length {}", sizes_.limits.pages * kPageTokens,
            name_of(model_.half_type), format_bytes(sizes_.limits.pages * blueprint.page_bytes),
            sizes_.max_model_len);
}

std::span<SampledToken> Runner::run(const Batch& batch) {
  run_trunk(batch);
  for (std::size_t done = 0; done < results_.size();) done += run_head(batch, done).size();
  return results_;
}

void Runner::run_trunk(const Batch& batch) { executable_->replay(model_.ports.trunk, set_inputs(batch)); }

std::span<const SampledToken> Runner::run_head(const Batch& batch, std::size_t first) {
  return sample(model_.ports.head, model_.ports.sampled, batch, first);
}

std::span<SampledToken> Runner::run_draft(const Batch& batch, States states,
                                          std::span<const std::int32_t> state_rows) {
  const DraftPorts& draft = model_.ports.draft.value();
  const RowCounts counts = set_inputs(batch);
  fill_column(view(draft.state_rows), state_rows, std::identity{});
  executable_->replay(states == States::Trunk ? draft.take_trunk_states : draft.take_draft_states, counts);
  executable_->replay(draft.layer, counts);
  for (std::size_t done = 0; done < results_.size();)
    done += sample(draft.head, draft.sampled, batch, done).size();
  return results_;
}

RowCounts Runner::set_inputs(const Batch& batch) {
  const ModelPorts& ports = model_.ports;
  fill_column(view(ports.tokens), batch.tokens, &Batch::Token::id);
  fill_column(view(ports.placement.positions), batch.tokens, &Batch::Token::position);
  fill_column(view(ports.placement.sequences), batch.tokens, &Batch::Token::sequence);
  fill_column(view(ports.placement.slots), batch.tokens, &Batch::Token::slot);
  fill_column(view(ports.output_rows), batch.outputs, &Batch::Output::row);
  const BufferView page_tables = view(ports.placement.page_table);
  for (std::size_t sequence = 0; sequence < batch.page_tables.size(); ++sequence) {
    std::ranges::copy(batch.page_tables[sequence], page_tables.row<PageId>(sequence));
  }
  results_.resize(batch.outputs.size());

  RowCounts counts;
  counts[RowDomain::Tokens] = static_cast<int>(batch.tokens.size());
  counts[RowDomain::Sequences] = static_cast<int>(batch.page_tables.size());
  counts[RowDomain::Outputs] = static_cast<int>(batch.outputs.size());
  return counts;
}

std::span<const SampledToken> Runner::sample(ListId head, Value sampled, const Batch& batch,
                                             std::size_t first) {
  const ModelPorts& ports = model_.ports;
  const std::size_t rows = std::min(head_rows_, batch.outputs.size() - first);
  for (std::size_t row = 0; row < rows; ++row) {
    const Batch::Output& output = batch.outputs[first + row];
    *view(ports.head_rows).row<std::int32_t>(row) = static_cast<std::int32_t>(first + row);
    *view(ports.sampling.requests).row<SampleRequest>(row) = output.request;
    if (output.request.edit_count > 0) {
      std::copy_n(&batch.edits[output.first_edit], output.request.edit_count,
                  view(ports.sampling.edits).row<LogitEdit>(row));
    }
    if (output.request.masked != 0) {
      std::copy_n(&batch.masks[output.first_mask_word], mask_words(model_.vocabulary_size),
                  view(ports.sampling.masks).row<std::uint32_t>(row));
    }
  }
  RowCounts counts;
  counts[RowDomain::HeadRows] = static_cast<int>(rows);
  executable_->replay(head, counts);
  const BufferView chosen = view(sampled);
  for (std::size_t row = 0; row < rows; ++row) results_[first + row] = *chosen.row<SampledToken>(row);
  return std::span(results_).subspan(first, rows);
}

}  // namespace moesaic
